"""A resumed run goes on exactly as an uninterrupted one does."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from states import assert_same, small_model, train_step, trained
from torch import nn, optim
from torch.optim import lr_scheduler
from torchdata.stateful_dataloader import StatefulDataLoader

import stepvault

pytestmark = pytest.mark.filterwarnings("error::stepvault.StoreWarning")


def assert_resumes(store, make, advance, steps=4):
    """`make(seed)` gives a state, and `advance(state)` takes a step and returns what it saw."""
    state = make(1) | {"rng": stepvault.GlobalRNG()}
    for _ in range(steps):
        advance(state)
    store.save(steps, state)
    expected = [advance(state) for _ in range(steps)]

    resumed = make(2) | {"rng": stepvault.GlobalRNG()}
    assert store.resume(resumed).step == steps
    assert [advance(resumed) for _ in range(steps)] == expected
    assert_same(resumed["model"].state_dict(), state["model"].state_dict())


OPTIMIZERS = {
    name: kind
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "SparseAdam", "Muon")
    if issubclass(kind, optim.Optimizer)
} | {
    "Muon": lambda weights: optim.Muon([weight for weight in weights if weight.dim() == 2]),
    "LBFGS": lambda weights: optim.LBFGS(weights, lr=0.1, max_iter=3, history_size=4),
    "momentum": lambda weights: optim.SGD(weights, momentum=0.9, nesterov=True),
    "fused": lambda weights: optim.AdamW(weights, fused=True, amsgrad=True),
    "tensor lr": lambda weights: optim.Adam(weights, lr=torch.tensor(0.01), foreach=False),
    "groups": lambda weights: optim.Adam([{"params": w, "lr": w.dim() / 99} for w in weights]),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(store, name):
    def make(seed):
        model = small_model(seed)
        return {"model": model, "optim": OPTIMIZERS[name](list(model.parameters()))}

    assert_resumes(store, make, lambda state: train_step(state["model"], state["optim"]))


@pytest.mark.parametrize("kind", [optim.SparseAdam, OPTIMIZERS["momentum"]])
def test_sparse_gradients(store, kind):
    def make(seed):
        torch.manual_seed(seed)
        model = nn.Embedding(20, 4, sparse=True)
        return {"model": model, "optim": kind(model.named_parameters())}

    def advance(state):
        state["optim"].zero_grad()
        state["model"](torch.randint(20, (5,))).square().sum().backward()
        state["optim"].step()

    assert_resumes(store, make, advance)


def pair(optimizer):
    return [lr_scheduler.LinearLR(optimizer), lr_scheduler.ExponentialLR(optimizer, 0.9)]


SCHEDULERS = {
    "LambdaLR": lambda o: lr_scheduler.LambdaLR(o, lambda step: 1 / (1 + step)),
    "MultiplicativeLR": lambda o: lr_scheduler.MultiplicativeLR(o, lambda step: 0.9),
    "StepLR": lambda o: lr_scheduler.StepLR(o, 3),
    "MultiStepLR": lambda o: lr_scheduler.MultiStepLR(o, [2, 6]),
    "ConstantLR": lr_scheduler.ConstantLR,
    "PolynomialLR": lambda o: lr_scheduler.PolynomialLR(o, 20),
    "CosineAnnealingLR": lambda o: lr_scheduler.CosineAnnealingLR(o, 10),
    "WarmRestarts": lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 3, 2),
    "CyclicLR": lambda o: lr_scheduler.CyclicLR(o, 1e-4, 1e-2, 3),
    "OneCycleLR": lambda o: lr_scheduler.OneCycleLR(o, 1e-2, total_steps=20),
    "SequentialLR": lambda o: lr_scheduler.SequentialLR(o, pair(o), [6]),
    "ChainedScheduler": lambda o: lr_scheduler.ChainedScheduler(pair(o)),
    "SWALR": lambda o: optim.swa_utils.SWALR(o, 0.05),
    "Plateau": lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=4),
}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_scheduler(store, name):
    def make(seed):
        state = trained(seed, steps=0)
        return state | {"sched": SCHEDULERS[name](state["optim"])}

    def advance(state):
        loss = train_step(state["model"], state["optim"])
        state["sched"].step(*([1.0] if name == "Plateau" else []))
        return loss, state["optim"].param_groups[0]["lr"]

    assert_resumes(store, make, advance)


def test_grad_scaler_and_generators(store):
    def make(seed):
        return trained(seed, steps=0) | {
            "scaler": torch.amp.GradScaler("cpu", growth_interval=3),
            "torch": stepvault.PerRank(torch.Generator().manual_seed(seed)),
            "python": random.Random(seed),
            "numpy": np.random.default_rng(seed),
            "legacy": np.random.RandomState(seed),
        }

    def advance(state):
        scaler, inputs = state["scaler"], torch.randn(4, 6, generator=state["torch"].value)
        state["optim"].zero_grad()
        scaler.scale(state["model"](inputs).sum()).backward()
        scaler.step(state["optim"])
        scaler.update()
        generators = (state["python"], state["numpy"], state["legacy"], random, np.random)
        return scaler.get_scale(), [generator.random() for generator in generators]

    assert_resumes(store, make, advance)


@pytest.mark.parametrize(("workers", "steps"), [(0, 0), (0, 3), (0, 5), (0, 7), (2, 4)])
def test_data_loader_repeats_and_loses_no_sample(store, workers, steps):
    """An epoch has five batches, and dropout shows any shift of the global generator."""

    def make(seed):
        state = trained(seed, steps=0)
        samples = torch.arange(60.0).view(10, 6) / 60
        return state | {"loader": StatefulDataLoader(samples, 2, shuffle=True, num_workers=workers)}

    def run(state, count):
        def batches():
            while True:
                yield from state["loader"]

        for _, batch in zip(range(count), batches(), strict=False):
            yield batch[:, 0].tolist(), train_step(state["model"], state["optim"], batch)

    state = make(1) | {"rng": stepvault.GlobalRNG()}
    uninterrupted = run(state, steps + 9)
    for _ in range(steps):
        next(uninterrupted)
    store.save_async(steps, state, overlap=state["optim"])
    expected = list(uninterrupted)

    resumed = make(2) | {"rng": stepvault.GlobalRNG()}
    store.resume(resumed)
    assert list(run(resumed, 9)) == expected


def test_a_parameter_that_was_never_updated(store):
    def make(seed):
        model = nn.ModuleList([small_model(seed), nn.Linear(2, 2)])
        return {"model": model, "optim": optim.AdamW(model.parameters())}

    assert_resumes(store, make, lambda state: train_step(state["model"][0], state["optim"]))
    state = make(3)
    store.load(state, partial=True)
    assert len(state["optim"].state) == 6


def test_fp32_moments_of_bf16_weights_are_not_rounded(store):
    saved, state = trained(1), trained(2, steps=0)
    saved["model"].bfloat16()
    state["model"].bfloat16()
    store.save(1, saved)
    store.load(state)
    assert_same(state["optim"].state_dict(), saved["optim"].state_dict())


def test_an_optimizer_with_load_hooks_gets_load_state_dict(store):
    saved, state, seen = trained(1), trained(2, steps=0), []
    state["optim"].register_load_state_dict_post_hook(seen.append)
    store.save(1, saved)
    store.load(state)
    assert seen == [state["optim"]]
    assert_same(state["optim"].state_dict(), saved["optim"].state_dict())


def test_the_checkpoints_hyperparameters_win_unless_kept(store):
    store.save(1, trained(1, betas=(0.9, 0.95), weight_decay=0.1, foreach=True))
    state = trained(2, steps=0, betas=(0.8, 0.9), weight_decay=0.2, foreach=False)
    with pytest.warns(stepvault.StoreWarning, match="weight_decay=0.1 in place of 0.2"):
        store.load(state, keep_hyperparameters=["betas"])
    group = state["optim"].param_groups[0]
    assert (group["betas"], group["weight_decay"], group["foreach"]) == ((0.8, 0.9), 0.1, False)


def test_masters_and_weights_agree_after_a_weights_only_load(store):
    def make(seed):
        model = small_model(seed).bfloat16()
        masters = {name: weight.detach().float() for name, weight in model.named_parameters()}
        tagged = {
            name: stepvault.Tagged(master, "master", parameter=model.get_parameter(name))
            for name, master in masters.items()
        }
        return {"model": model, "masters": tagged}

    saved, state = make(1), make(2)
    store.save(1, {"model": saved["model"]})
    with pytest.raises(stepvault.MismatchError, match=r"masters\.0\.weight"):
        store.load(state, partial=True)
    store.save(2, saved)
    store.load(state)
    for name, weight in state["model"].named_parameters():
        assert torch.equal(state["masters"][name].value.bfloat16(), weight)


def test_a_second_checkpoint_stores_only_what_changed(store):
    frozen = {f"layer{i}": torch.randn(512, 512) for i in range(40)}
    adapters = {f"lora{i}": torch.randn(512, 64) for i in range(20)}
    store.save(1, frozen | adapters)
    changed = sum(adapter.add_(torch.randn(512, 64)).nbytes for adapter in adapters.values())
    assert store.save(2, frozen | adapters).stored_bytes <= 1.01 * changed


def test_the_example_killed_while_saving_ends_as_if_undisturbed(checkout, run, tmp_path):
    command = [sys.executable, "-u", checkout / "examples" / "train.py", "--save-every=2"]
    with subprocess.Popen(
        [*command, tmp_path / "killed", "--steps=9999"], stdout=subprocess.PIPE
    ) as job:
        for _ in range(5):
            job.stdout.readline()
        job.kill()
    steps = f"--steps={stepvault.Store(tmp_path / 'killed').history()[0].step + 10}"
    assert "resumed from step" in run(*command, tmp_path / "killed", steps).stdout
    run(*command, tmp_path / "undisturbed", steps)
    killed, undisturbed = (
        stepvault.Store(tmp_path / name).read() for name in ("killed", "undisturbed")
    )
    for key in ("model", "optim"):
        assert_same(killed[key], undisturbed[key])

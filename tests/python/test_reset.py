"""Resets of checkpoints from PyTorch, judged by what the resumed job then does."""

import copy
import math

import pytest
import torch
from torch import nn

import stepvault


class Job:
    """A language model with a tied head. With `mixed`, BF16 weights follow FP32 masters."""

    def __init__(self, mixed=True, make_optimizer=torch.optim.AdamW, seed=0, width=32):
        torch.manual_seed(seed)
        layers = nn.Embedding(50, width), nn.Linear(width, width), nn.LayerNorm(width)
        self.model = nn.Sequential(*layers, nn.Linear(width, 50, bias=False))
        self.model[3].weight = self.model[0].weight
        self.masters = {
            name: weight.detach().clone() if mixed else weight
            for name, weight in self.model.named_parameters()
        }
        self.model.to(torch.bfloat16 if mixed else torch.float32)
        self.weights = dict(self.model.named_parameters())
        self.optimizer = make_optimizer(list(self.masters.values()), lr=0.01)
        self.state = {"model": self.model, "optim": self.optimizer}
        if mixed:
            self.state["masters"] = {
                name: stepvault.Tagged(master, "master", parameter=self.weights[name])
                for name, master in self.masters.items()
            }

    def step(self, batch, lr=None):
        tokens = torch.randint(50, (64,), generator=torch.Generator().manual_seed(batch))
        self.model.zero_grad()
        nn.functional.cross_entropy(self.model(tokens).float(), tokens.roll(1)).backward()
        for name, master in self.masters.items():
            master.grad = self.weights[name].grad.float()
        if lr is not None:
            self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.step()
        for name, master in self.masters.items():
            self.weights[name].data.copy_(master)

    def moments(self, name):
        return self.optimizer.state[self.masters[name]]


def trained(store, **options):
    job = Job(**options)
    store.save(0, job.state)
    for step in range(1, 7):
        job.step(step)
        if step % 3 == 0:
            store.save(step, job.state, metrics={"loss": 1})
    return job


def resumed(store, **options):
    job = Job(seed=1, **options)
    store.resume(job.state)
    return job


def same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


RESETS = {
    "optimizer": {"optimizer": True},
    "one layer's optimizer": {"optimizer": True, "only": "model.1.*"},
    "first moment": {"zero": "moment1"},
    "second moment": {"zero": "moment2"},
    "zero a weight": {"zero": "weight", "only": "model.1.weight"},
    "graft": {"source": 3, "only": "model.1.*"},
    "graft by a master's name": {"source": 3, "only": "masters.1.weight"},
    "graft weights alone": {"source": 3, "roles": "weight"},
    "graft the tied head": {"source": 3, "only": "model.3.weight"},
    "graft from before the first step": {"source": 0},
    "reinit": {"reinit": "auto", "only": ["model.1.*", "model.2.*"]},
    "reinit the tied head": {"reinit": "uniform:0.1", "only": "model.3.*"},
    "masters": {"masters": True},
    "weights": {"weights": True},
    "several": {"source": 3, "masters": True, "optimizer": True, "only": "model.1.*"},
}


@pytest.mark.parametrize("options", RESETS.values(), ids=RESETS)
def test_a_step_at_lr_0_then_leaves_the_weights_unchanged(store, options):
    trained(store)
    before = store.history()[0]
    planned = store.reset(**options, dry_run=True)
    assert store.history(all=True)[0] == before
    move = store.reset(**options)
    assert move.changes == planned.changes != {}
    job = resumed(store)
    assert store.history()[0].parent == before.id
    weights = copy.deepcopy(job.model.state_dict())
    job.step(7, lr=0)
    same(job.model.state_dict(), weights)
    assert {t.name for t in store.diff(before).tensors} <= move.changes.keys()
    assert store.rewind("latest~1").latest.id == before.id
    assert store.resume(Job().state).directives.lr_factor(7) == 1


@pytest.mark.parametrize(
    "make",
    [
        torch.optim.Adam,
        torch.optim.NAdam,
        torch.optim.RAdam,
        torch.optim.Adamax,
        torch.optim.Adagrad,
        torch.optim.Adafactor,
        lambda weights, lr: torch.optim.AdamW(weights, lr, amsgrad=True, fused=True),
        lambda weights, lr: torch.optim.RMSprop(weights, lr, momentum=0.9, centered=True),
        lambda weights, lr: torch.optim.SGD(weights, lr, momentum=0.9),
    ],
)
def test_a_reset_optimizer_behaves_like_a_new_one(store, make):
    options = {"mixed": False, "make_optimizer": make}
    old = trained(store, **options)
    store.reset(optimizer=True)
    job, fresh = resumed(store, **options), Job(**options)
    fresh.model.load_state_dict(old.model.state_dict())
    for step in (7, 8, 9):
        job.step(step)
        fresh.step(step)
    same(job.model.state_dict(), fresh.model.state_dict())


def test_the_count_follows_the_second_moment(store):
    old = trained(store)
    assert store.reset(zero="moment1", only="model.1.weight").directives.lr_factor(7) == 1
    job = resumed(store)
    kept = old.moments("1.weight")
    same(job.moments("1.weight"), kept | {"exp_avg": torch.zeros(32, 32)})
    same(job.moments("1.bias"), old.moments("1.bias"))

    store.reset("latest~1", zero="moment2", only="model.1.weight")
    job = resumed(store)
    zeroed = {"exp_avg_sq": torch.zeros(32, 32), "step": torch.tensor(0.0)}
    same(job.moments("1.weight"), kept | zeroed)
    assert [store.directives.lr_factor(step) for step in (7, 56, 57)] == [0, 0, 1]


def test_a_graft_takes_masters_moments_and_counts_in_metadata_alone(store):
    new = trained(store, width=512)
    old = Job(width=512)
    store.load(old.state, 3)
    for move in (store.reset(optimizer=True), store.reset("latest~1", source=3, only="model.1.*")):
        assert move.latest.stored_bytes < move.latest.logical_bytes / 100
    job = resumed(store, width=512)
    for name in job.weights:
        source = old if name.startswith("1.") else new
        same(job.weights[name], source.weights[name])
        same(job.masters[name], source.masters[name])
        same(job.moments(name), source.moments(name))
    assert store.history()[0].metrics == {}


def test_reinitialized_weights_have_the_stated_distribution(store):
    trained(store, width=512)
    store.reset(reinit="auto", only=["model.1.*", "model.2.*"])
    job = resumed(store, width=512)
    normal = job.masters["1.weight"]
    assert (float(normal.mean()), float(normal.std())) == pytest.approx((0, 0.02), abs=2e-4)
    assert float((normal.abs() < 0.02).float().mean()) == pytest.approx(0.6827, abs=0.005)
    assert normal.unique().numel() > 0.98 * normal.numel()
    assert job.masters["2.weight"].eq(1).all()
    assert not job.masters["1.bias"].any()
    assert not any(tensor.any() for tensor in job.moments("1.weight").values())

    for seed, is_same in ((0, True), (1, False)):
        store.reset(reinit="normal:0.02", only="model.1.weight", reinit_seed=seed)
        assert torch.equal(store.read(path="masters")["1.weight"], normal) == is_same
    store.reset(reinit="uniform:0.5", only="model.1.weight")
    uniform = store.read(path="masters")["1.weight"]
    assert 0.499 < float(uniform.abs().max()) <= 0.5
    assert float(uniform.std()) == pytest.approx(0.5 / math.sqrt(3), rel=0.01)


def test_stale_masters_are_rebuilt(store):
    job = trained(store)
    job.masters["1.weight"].normal_()
    store.save(7, job.state)
    store.reset(masters=True)
    same(resumed(store).masters["1.weight"], job.weights["1.weight"].float())


def test_a_reset_mends_a_non_finite_moment(store):
    job = trained(store)
    job.moments("1.weight")["exp_avg_sq"][0, 0] = math.nan
    store.save(7, job.state)
    with pytest.warns(stepvault.StoreWarning, match="still not healthy"):
        store.reset(optimizer=True, only="model.2.*")
    store.reset(optimizer=True, only="model.1.weight")
    assert store.resume(job.state).step == 7


SCHEDULES = torch.optim.lr_scheduler


@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer: SCHEDULES.CosineAnnealingLR(optimizer, 10),
        lambda optimizer: SCHEDULES.LambdaLR(optimizer, lambda step: (step + 1) / 10),
        lambda optimizer: SCHEDULES.OneCycleLR(optimizer, 0.1, total_steps=20),
        lambda optimizer: SCHEDULES.SequentialLR(
            optimizer, [SCHEDULES.LinearLR(optimizer), SCHEDULES.StepLR(optimizer, 1)], [2]
        ),
    ],
)
def test_a_schedule_starts_again(store, make):
    def settings(resume):
        job = Job(mixed=False)
        job.state["sched"] = scheduler = make(job.optimizer)
        if resume:
            with pytest.warns(stepvault.StoreWarning, match="start afresh"):
                store.resume(job.state)
        seen, group = [], job.optimizer.param_groups[0]
        for step in range(5):
            seen.append((group["lr"], group["betas"]))
            job.step(step)
            scheduler.step()
        store.save(5, job.state)
        return seen

    first = settings(resume=False)
    store.reset(schedule=True)
    assert settings(resume=True) == first


def test_a_scheduler_that_has_run_cannot_pass_for_a_new_one(store):
    job = Job(mixed=False)
    job.state["sched"] = SCHEDULES.StepLR(job.optimizer, 1)
    job.step(1)
    job.state["sched"].step()
    store.save(1, job.state)
    store.reset(schedule=True)
    with pytest.raises(stepvault.MismatchError, match="has already run"):
        store.resume(job.state)


def test_the_loss_scale_is_set(store):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0, growth_interval=77)
    scaler.load_state_dict(scaler.state_dict() | {"_growth_tracker": 5})
    store.save(1, {"scaler": scaler})
    store.reset(loss_scale=4096)
    store.resume({"scaler": scaler})
    assert float(scaler.scale(torch.ones(()))) == 4096
    assert (scaler.get_growth_interval(), scaler.state_dict()["_growth_tracker"]) == (77, 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "say what to reset"),
        ({"optimizer": True, "only": ["model.1.*", "model.9.*"]}, r'matches "model\.9'),
        ({"optimizer": True, "only": ["model.1.*", "*.lr"]}, "nothing that this reset would"),
        ({"optimizer": True, "only": []}, "chooses nothing"),
        ({"loss_scale": 1}, "no loss scale"),
        ({"schedule": True}, "no schedule"),
        ({"rng": True}, "no random state"),
        ({"equalize": True}, "no chosen replicas differ"),
        ({"zero": "step_count"}, "Counts follow"),
        ({"reinit": "auto"}, "choose the layers"),
        ({"reinit": "normal:-1", "only": "*"}, "not a distribution"),
        ({"reinit": "constant:1e39", "only": "*"}, "overflow"),
        ({"source": 99}, "no checkpoint of step 99"),
        ({"optimizer": True, "overrides": {"absent": None}}, "no override"),
        ({"optimizer": True, "lr_scale": 0}, "above 0"),
        ({"optimizer": True, "warmup": -1}, "negative"),
    ],
)
def test_a_reset_that_would_do_nothing_or_harm_is_refused(store, options, words):
    trained(store)
    with pytest.raises(stepvault.Error, match=words):
        store.reset(**options)
    assert len(store.history(all=True)) == 3


def test_equal_frozen_weights_are_not_guessed_to_be_tied_or_not(store):
    teacher = nn.Linear(4, 4)
    store.save(0, {"teacher": teacher, "student": copy.deepcopy(teacher)})
    with pytest.raises(stepvault.InvalidError, match="untied"):
        store.reset(reinit="auto", only="student.*")
    changes = store.reset(reinit="auto", only="student.*", untied=True).changes
    assert changes.keys() == {"student.weight", "student.bias"}


def test_a_master_without_a_weight_stops_changes_to_weights(store):
    model = nn.Linear(4, 4)
    store.save(0, {"model": model, "master": stepvault.Tagged(torch.ones(20), "master")})
    with pytest.raises(stepvault.InvalidError, match="does not name its weight"):
        store.reset(reinit="auto", only="model.*")

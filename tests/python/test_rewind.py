"""Rewinds, tags, directives, differences and healthy resumes, with real PyTorch."""

import math
import pickle
import random

import numpy as np
import pytest
import torch

import stepvault


def job(seed=0):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 2))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    return {"model": model, "optim": optimizer, "sched": scheduler}


def train(store, state, last, every=10):
    """Returns the batch and the learning rate of each step."""
    store.resume(state)
    directives, optimizer, seen = store.directives, state["optim"], {}
    directives.apply(optimizer)
    for step in range(directives.step + 1, last + 1):
        batch = directives.batch(step)
        inputs = torch.randn(4, 8, generator=torch.Generator().manual_seed(batch))
        optimizer.zero_grad()
        state["model"](inputs).square().mean().backward()
        with directives.scaled_lr(optimizer, step):
            seen[step] = batch, optimizer.param_groups[0]["lr"]
            optimizer.step()
        state["sched"].step()
        if step % every == 0:
            store.save(step, state)
    return seen


def batches(seen):
    return [batch for batch, _ in seen.values()]


def steps(store, **options):
    return [checkpoint.step for checkpoint in store.history(**options)]


def test_a_rewind_deletes_nothing_and_is_undone_with_its_directives(store):
    train(store, job(), 30)
    first = store.rewind(20, lr_scale=0.5, overrides={"eps": 1e-6}, reason="spike")
    assert (first.before.step, first.latest.step) == (30, 20)
    train(store, job(), 30)
    tip = store.history()[0]
    store.rewind(10, lr_scale=0.25, overrides={"eps": None}, skip_steps=(11, 12))
    assert (steps(store), steps(store, all=True)) == ([10], [30, 30, 20, 10])

    back = store.rewind(undo=True)
    assert back.latest.id == tip.id
    directives = store.resume(job(), keep_hyperparameters=["eps"]).directives
    assert (directives.lr_scale, directives.skips, directives.reason) == (0.5, [], "spike")
    assert directives.overrides == {"eps": "1e-06"}
    assert store.rewind(undo=True).latest.id == first.before.id
    assert store.resume(job()).directives.lr_scale == 1
    with pytest.raises(stepvault.NotFoundError, match="no rewind or reset to undo"):
        store.rewind(undo=True)


@pytest.mark.parametrize("move", [lambda s: s.rewind(10), lambda s: s.reset(optimizer=True)])
def test_a_job_from_before_cannot_undo_a_move(store, move):
    state = job()
    train(store, state, 20)
    with stepvault.Store(store.location) as operator:
        operator.tag("harmless")
        store.save(21, state)
        latest = move(operator).latest
    with pytest.raises(stepvault.FencedError):
        store.save(22, state)
    assert store.resume(state).id == latest.id
    assert store.save(22, state).parent == latest.id


def test_skips_accumulate_in_the_numbers_that_the_operator_saw(store):
    train(store, job(), 30)
    store.rewind(10, skip_steps=(13, 17))
    assert batches(train(store, job(), 30)) == [11, 12, *range(18, 36)]
    store.rewind(20, skip_steps=range(22, 24))
    assert batches(train(store, job(), 24)) == [26, 29, 30, 31]
    store.rewind(10, skip_steps=[(5, 11)])
    assert batches(train(store, job(), 13)) == [12, 18, 19]
    assert store.read_directives().skips == [(5, 11), (13, 17), (27, 28)]

    loader = iter(range(11, 100))
    copy = pickle.loads(pickle.dumps(store.directives))
    assert [copy.take(loader, step) for step in (11, 12, 13)] == [12, 18, 19]
    with pytest.raises(stepvault.InvalidError, match="already trained on steps 3-4"):
        store.rewind(10, skip_steps=(3, 4))


def test_an_abandoned_branch_goes_on_from_its_own_place_in_the_data(store):
    train(store, job(), 30)
    abandoned = store.history()[0]
    store.rewind(10, skip_steps=(11, 15))
    store.rewind(abandoned)
    assert batches(train(store, job(), 32)) == [31, 32]


def test_the_rate_is_scaled_once_however_often_the_job_restarts(store):
    plain = train(store, job(), 40)
    store.rewind(10, lr_scale=0.5, hold=2, warmup=16)
    seen = train(store, job(), 20) | train(store, job(), 30) | train(store, job(), 40)
    for step, (_, rate) in seen.items():
        ramp = min(max(step - 12, 0) / 16, 1)
        assert rate == pytest.approx(plain[step][1] * 0.5 * ramp)


def test_overrides_win_over_the_checkpoint(store):
    train(store, job(), 10)
    store.rewind("latest", overrides={"beta2": 0.95, "weight_decay": 0, "clip": "0.3"})
    state = job()
    assert store.resume(state).directives.apply(state["optim"]) == {"clip": "0.3"}
    group = state["optim"].param_groups[0]
    assert (group["betas"], group["weight_decay"]) == ((0.9, 0.95), 0)
    store.rewind("latest", overrides={"eps": "tiny"})
    with pytest.raises(stepvault.InvalidError, match="eps=tiny"):
        store.resume(job()).directives.apply(state["optim"])


def test_a_job_that_ignores_its_directives_is_told(store):
    train(store, job(), 10)
    store.rewind("latest", skip_steps=(11, 12), lr_scale=0.5, seed=1)
    state = job()
    with pytest.warns(stepvault.StoreWarning, match="has no generator"):
        store.resume(state)
    with pytest.warns(stepvault.StoreWarning, match=r"NOT obey.*batch.*scaled_lr"):
        store.save(11, state)


@pytest.mark.parametrize("move", [lambda s: s.rewind(1, seed=7), lambda s: s.reset(rng=True)])
def test_a_new_seed_reaches_every_generator_once(store, move):
    own = [torch.Generator(), torch.Generator(), np.random.default_rng(0), random.Random(0)]
    state = {"rng": stepvault.GlobalRNG(), "own": own}

    def draws():
        shared = [torch.rand(1).item(), random.random(), np.random.rand()]
        twins = [torch.rand(1, generator=generator).item() for generator in own[:2]]
        assert twins[0] == twins[1]
        return [*shared, twins[0], own[2].random(), own[3].random()]

    first = store.save(1, state)
    old = draws()
    move(store)
    store.resume(state)
    new = draws()
    assert all(a != b for a, b in zip(old, new, strict=True))
    store.resume(state)
    assert draws() == new
    store.save(2, state)
    following = draws()
    store.resume(state)
    assert draws() == following != new
    store.rewind(undo=True)
    assert store.resume(state).id == first.id
    assert draws() == old


def test_tags(store):
    train(store, job(), 20)
    store.tag("v1.0/good", 10)
    assert store.tags() == {"v1.0/good": store.history()[1].id}
    with pytest.raises(stepvault.ExistsError):
        store.tag("v1.0/good")
    store.tag("v1.0/good", force=True)
    store.rewind(10)
    assert store.load(job(), "v1.0/good").step == 20
    store.rewind(undo=True)
    store.untag("v1.0/good")
    with pytest.raises(stepvault.NotFoundError, match="no such tag"):
        store.read("v1.0/good")
    for name in ("", "100", "Latest", "a b", "@ab", "é", "x" * 129):
        with pytest.raises(stepvault.InvalidError, match="cannot be a tag"):
            store.tag(name)


def spoil(state, what):
    weight = state["model"][1].weight
    tensor = weight.data if what == "weight" else state["optim"].state[weight][what]
    tensor[0, 0] = math.inf


@pytest.mark.parametrize("what", ["weight", "exp_avg", "exp_avg_sq"])
def test_resume_passes_over_what_has_turned_non_finite(store, what):
    state = job()
    train(store, state, 10)
    spoil(state, what)
    for step in (11, 12, 13):
        store.save(step, state)
    with pytest.warns(stepvault.StoreWarning) as caught:
        assert store.resume(job()).step == 10
    assert "NON-FINITE" in str(caught[0].message)
    assert "1.weight" in str(caught[0].message)
    assert "3 non-finite passed over" in str(caught[-1].message)

    with pytest.warns(stepvault.StoreWarning, match="as asked"):
        assert store.resume(job(), allow_nonfinite=True).step == 13
    with pytest.raises(stepvault.InvalidError, match="allow-nonfinite"):
        store.rewind(12)
    store.rewind(12, allow_nonfinite=True)
    with pytest.warns(stepvault.StoreWarning, match="as asked"):
        assert store.resume(job()).step == 12


def test_masks_are_healthy_but_nan_from_the_start_is_not(store):
    state = job()
    mask = torch.full((4, 4), -math.inf).triu(1)
    state["model"].register_buffer("mask", mask.clone())
    state["model"].bias = torch.nn.Parameter(mask.clone(), requires_grad=False)
    state["best"] = torch.tensor([1.0])
    train(store, state, 10)
    state["best"].fill_(math.inf)
    store.save(11, state)
    assert store.resume(state).step == 11

    with stepvault.Store(store.location + "-nan") as other:
        state["model"][0].weight.data[0, 0] = math.nan
        other.save(1, state)
        with (
            pytest.warns(stepvault.StoreWarning),
            pytest.raises(stepvault.CorruptionError) as error,
        ):
            other.resume(state)
    assert "no checkpoint" in str(error.value)
    assert "model.0.weight" in str(error.value)


def test_tensors_without_roles_count_as_weights(store):
    state = {"w": torch.ones(4), "mask": torch.tensor([0, -math.inf])}
    store.save(1, state)
    state["w"][0] = math.nan
    store.save(2, state)
    with pytest.warns(stepvault.StoreWarning):
        assert store.resume(state).step == 1


def test_diff_agrees_with_pytorch(store):
    torch.manual_seed(0)
    dtypes = (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.complex64)
    old = {str(dtype): torch.randn(700, 900).to(dtype) for dtype in dtypes}
    new = {name: t.clone() for name, t in old.items()}
    for scale, tensor in enumerate(new.values(), 1):
        tensor[5:40, 100:] *= 1 + scale
    old |= {"same": torch.ones(3), "gone": torch.ones(1), "nan": torch.ones(2), "n": 1}
    new |= {"same": torch.ones(3), "new": torch.ones(1), "n": 2}
    new["nan"] = torch.tensor([1, math.nan])
    store.save(1, old)
    store.save(2, new)

    found = store.diff(1, 2)
    assert [t.name for t in found.tensors] == ["nan", *map(str, dtypes[::-1]), "gone", "new"]
    assert (found.same_tensor_count, found.values["n"]) == (1, (1, 2))
    for change in found.tensors[1:6]:
        a, b = (state[change.name].to(torch.complex128) for state in (old, new))
        assert change.relative_change == pytest.approx(float((b - a).norm() / a.norm()), rel=1e-4)
        assert change.max_change == float((b - a).abs().max())
        assert change.changed_count == int((a != b).sum())
    assert [t.name for t in store.diff(1, quick=True).tensors] == [t.name for t in found.tensors]
    with pytest.raises(stepvault.NotFoundError, match="nothing"):
        store.diff(1, only="nothing")

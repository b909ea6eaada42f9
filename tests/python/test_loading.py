"""Choosing a checkpoint, and fitting it to the state."""

import copy
import json
import logging
from collections import Counter

import pytest
import safetensors.torch
import torch
from states import assert_same, damage, packs, small_model, train_step, trained
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import stepvault
from stepvault._contents import decode_value
from stepvault._dtypes import ROLES, Label
from stepvault._native import text


def labels(store):
    """The role and parameter of each tensor and value."""
    with store._session.open("latest") as contents:
        entries = [info.tensor for info in contents.tensors()]
        entries += [copies[0].value for copies in contents.values.values()]
        return {
            text(e.name): (ROLES[e.role], text(e.parameter) if e.parameter else None)
            for e in entries
        }


def copy_without(store, unwanted):
    """Commits the latest checkpoint less some entries, as a tool that knows only names would."""
    with store._session.open("latest") as contents:
        tensors = {
            text(info.tensor.name): (
                contents.read_tensor(info),
                Label(per_rank=info.tensor.per_rank),
            )
            for info in contents.tensors()
        }
        values = {name: decode_value(copies[0].value) for name, copies in contents.values.items()}

    def fill(state):
        for name in (name for name in tensors if not unwanted(name)):
            state.add(name, *tensors[name])
        for name in (name for name in values if not unwanted(name)):
            state.set(name, values[name])

    store._session.save(9, fill)


def test_resume_is_none_only_before_the_first_commit(store, tmp_path):
    state = {"n": 0}
    assert store.resume(state) is None
    assert not (tmp_path / "store").exists()
    with pytest.raises(stepvault.NotFoundError):
        store.load(state)
    saved = store.save(0, {"n": 4})
    assert store.resume(state) == saved and state == {"n": 4}


def test_refs_and_history(store):
    saved = [store.save(step, {"n": step}, metrics={"loss": 1 / step}) for step in (10, 20, 30)]
    assert store.history() == saved[::-1]
    assert [checkpoint.parent for checkpoint in saved] == [None, saved[0].id, saved[1].id]
    for ref in ("latest~1", 20, "20", f"@{saved[1].id[:12]}", saved[1]):
        assert store.read(ref) == {"n": 20}
    with pytest.raises(stepvault.NotFoundError):
        store.load({"n": 0}, ref=25)


def test_a_lower_or_repeated_step_becomes_latest(store):
    for number, step in enumerate((700, 100, 100)):
        store.save(step, {"n": number})
    state = {"n": None}
    assert store.resume(state).step == 100 and state == {"n": 2}


def test_resume_passes_over_damage_loudly_and_load_does_not(store, tmp_path, caplog):
    first = trained(1)
    store.save(1, first)
    intact = packs(tmp_path)
    store.save(2, trained(2, steps=3))
    damage(packs(tmp_path) - intact)

    state = trained(3, steps=0)
    with pytest.raises(stepvault.CorruptionError):
        store.load(state)
    with pytest.warns(stepvault.StoreWarning, match="step [12]"), caplog.at_level(logging.WARNING):
        assert store.resume(state).step == 1
    assert "step 2" in caplog.text
    for key in state:
        assert_same(state[key].state_dict(), first[key].state_dict())

    damage(intact)
    with pytest.warns(stepvault.StoreWarning), pytest.raises(stepvault.CorruptionError):
        store.resume(state)


@pytest.mark.parametrize("with_values", [False, True])
def test_every_mismatch_is_listed_before_anything_changes(store, with_values):
    saved = {name: torch.ones(2) for name in ("fine", "shape", "dtype", "extra")}
    state = {
        "fine": torch.zeros(2),
        "shape": torch.zeros(3),
        "dtype": torch.zeros(2, dtype=torch.float16),
        **{f"missing{i}": torch.zeros(1) for i in range(300)},
    }
    if with_values:
        saved |= {"n": 1, "extra_value": 1}
        state |= {"n": 0, "missing_value": 0}
    store.save(1, saved)
    before = copy.deepcopy(state)
    with pytest.raises(stepvault.MismatchError) as raised:
        store.resume(state)
    for name in {*saved, *state} - {"fine", "n"}:
        assert f"'{name}'" in str(raised.value)
    assert "fine" not in str(raised.value)
    assert_same(state, before)


def test_loading_only_the_weights_is_explicit(store):
    saved, model = trained(1), small_model(2)
    store.save(1, saved)
    with pytest.raises(stepvault.MismatchError, match="partial=True"):
        store.load({"model": model})
    store.load({"model": model}, partial=True)
    assert_same(model.state_dict(), saved["model"].state_dict())


def test_another_optimizer_is_a_mismatch(store):
    store.save(1, trained(1))
    model = small_model(2)
    first, *rest = model.parameters()
    for optimizer, problem in [
        (torch.optim.SGD(model.parameters(), momentum=0.9), "momentum"),
        (torch.optim.AdamW([{"params": first}, {"params": rest}]), "parameter groups"),
        (torch.optim.AdamW(rest), "optim.state.0.weight.exp_avg"),
    ]:
        with pytest.raises(stepvault.MismatchError, match=problem):
            store.load({"model": model, "optim": optimizer})
        assert not optimizer.state


def test_optimizer_state_follows_names_and_not_order(store):
    saved, model = trained(1), small_model(2)
    store.save(1, saved)
    optimizer = torch.optim.AdamW(reversed(list(model.parameters())))
    store.load({"optim": optimizer, "model": model})
    for new, old in zip(model.parameters(), saved["model"].parameters(), strict=True):
        assert_same(optimizer.state[new], saved["optim"].state[old])


def test_an_optimizer_loads_without_its_model(store):
    saved = trained(1)
    for state in (saved, {"optim": saved["optim"]}, {"optim": saved["optim"].state_dict()}):
        store.save(1, state)
        optimizer = trained(2, steps=0)["optim"]
        store.load({"optim": optimizer}, partial=True)
        assert_same(optimizer.state_dict(), saved["optim"].state_dict())


def test_names_are_free_of_wrappers(store):
    plain = nn.ModuleDict({"a": small_model(1), "module": small_model(2), "c": small_model(3)})
    wrapped = nn.ModuleDict(
        {
            "a": torch.compile(small_model(4), backend="eager"),
            "module": checkpoint_wrapper(small_model(5)),
            "c": nn.DataParallel(small_model(6)),
        }
    )
    store.save(1, {"model": plain})
    store.load({"model": torch.compile(wrapped, backend="eager")})
    store.save(2, {"model": nn.DataParallel(wrapped)})
    assert_same(store.read()["model"], plain.state_dict())


def test_entries_carry_roles(store):
    state = trained(1)
    state["model"].register_buffer("mask", torch.ones(2))
    weight = state["model"][0].weight
    state |= {
        "master": stepvault.Tagged(weight.detach().double(), "master", parameter=weight),
        "sched": torch.optim.lr_scheduler.StepLR(state["optim"], 3),
        "scaler": torch.amp.GradScaler("cpu"),
        "rng": stepvault.GlobalRNG(),
        "tokens": stepvault.Tagged(12, "data_position"),
    }
    store.save(1, state)
    found = labels(store)
    assert found.items() >= {
        ("model.0.weight", ("weight", None)),
        ("model.mask", ("buffer", None)),
        ("master", ("master", "model.0.weight")),
        ("optim.state.0.weight.exp_avg", ("moment1", "model.0.weight")),
        ("optim.state.0.weight.exp_avg_sq", ("moment2", "model.0.weight")),
        ("optim.state.0.weight.step", ("step_count", "model.0.weight")),
        ("optim.param_groups.0.lr", ("optimizer", None)),
        ("sched.last_epoch", ("schedule", None)),
        ("scaler.scale", ("loss_scale", None)),
        ("tokens", ("data_position", None)),
    }
    assert {label for name, label in found.items() if name.startswith("rng")} == {("rng", None)}


def tied_model(seed, size):
    torch.manual_seed(seed)
    model = nn.ModuleDict({"embed": nn.Embedding(size, 8), "head": nn.Linear(8, size, bias=False)})
    model.head.weight = model.embed.weight
    return model


@pytest.mark.parametrize("size", [5, 50_000])
def test_tied_weights(store, size):
    saved, model = tied_model(1, size), tied_model(2, size)
    for state in (saved, {"embed.weight": saved.embed.weight}):
        nn.init.zeros_(model.embed.weight)
        store.save(1, state)
        store.load(model)
        assert_same(model.state_dict(), saved.state_dict())
    store.save(2, {"embed.weight": torch.randn(size, 8), "head.weight": torch.randn(size, 8)})
    with pytest.raises(stepvault.MismatchError, match="one tensor in the state"):
        store.load(model)


class WithExtras(nn.Linear):
    """Keeps extra state, and hands out a converted copy of its weight."""

    notes = None

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, state):
        self.notes = state

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight"] = self.weight.detach().double()


def test_modules_with_their_own_state_handling(store):
    saved, model = nn.Sequential(WithExtras(2, 3)), nn.Sequential(WithExtras(2, 3))
    saved[0].notes = {"amax": torch.rand(4), "calls": 3}
    store.save(1, {"model": saved})
    store.load({"model": model})
    assert_same(model.state_dict(), saved.state_dict())


class Replay:
    def __init__(self, average, items):
        self.state = {"average": average, "items": items}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_any_object_with_a_state_dict(store):
    saved, average = Replay(torch.rand(3), [torch.rand(2), "x"]), torch.zeros(3)
    store.save(1, {"replay": saved})
    fresh = Replay(average, [])
    store.load({"replay": fresh})
    assert_same(fresh.state, saved.state)
    assert fresh.state["average"] is average
    with pytest.raises(stepvault.MismatchError, match=r"replay\.average"):
        store.load({"replay": Replay(torch.zeros(4), [])})


def test_a_checkpoint_without_a_tree_loads_by_name(store):
    saved = trained(1) | {"n": 5, "pair": [1, 2]}
    saved["sched"] = torch.optim.lr_scheduler.StepLR(saved["optim"], 3, last_epoch=-1)
    saved["sched"].last_epoch = 7
    store.save(1, saved)
    copy_without(store, lambda name: name.startswith("__tree__"))

    state = trained(2, steps=0) | {"n": 0, "pair": [0, 0]}
    state["sched"] = torch.optim.lr_scheduler.StepLR(state["optim"], 3)
    store.load(state)
    assert (state["n"], state["pair"], state["sched"].last_epoch) == (5, [1, 2], 7)
    torch.testing.assert_close(
        state["optim"].state_dict()["state"], saved["optim"].state_dict()["state"], rtol=0, atol=0
    )
    assert_same(store.read()["model.0.weight"], saved["model"][0].weight.detach())
    assert_same(store.read(path="model")["0.bias"], saved["model"][0].bias.detach())


def test_what_a_reset_dropped_starts_afresh(store):
    saved = trained(1) | {"scaler": torch.amp.GradScaler("cpu", 8), "rng": stepvault.GlobalRNG()}
    store.save(1, saved)
    copy_without(store, lambda name: name.startswith(("optim.state.0.weight.exp", "scaler", "rng")))

    state = trained(2) | {"scaler": torch.amp.GradScaler("cpu", 4), "rng": stepvault.GlobalRNG()}
    with pytest.warns(stepvault.StoreWarning, match="afresh"):
        store.load(state)
    train_step(state["model"], state["optim"])
    steps = [int(state["optim"].state[weight]["step"]) for weight in state["model"].parameters()]
    assert steps == [1, 3, 3, 3, 3, 3] and state["scaler"].get_scale() == 4
    assert list(store.read()["optim"]["state"]["0.weight"]) == ["step"]


def test_the_command_and_the_package_read_each_other(store, tmp_path, run_stepvault):
    saved, model = small_model(1), small_model(2)
    safetensors.torch.save_file(saved.state_dict(), tmp_path / "model.safetensors")
    run_stepvault("import", tmp_path / "model.safetensors", store.location)
    store.load(model)
    assert_same(model.state_dict(), saved.state_dict())

    checkpoint = store.save(7, {"model": model, "tokens_seen": 123456})
    newest = json.loads(run_stepvault("log", store.location, "--json").stdout)[0]
    assert (newest["id"], newest["stored_bytes"]) == (checkpoint.id, checkpoint.stored_bytes)
    assert "123456" in run_stepvault("show", store.location).stdout


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(stepvault.InvalidError, match="closed"):
        store.save(1, {"n": 1})


def test_a_tally_takes_the_keys_that_were_saved(store):
    saved = {"tokens": Counter(web=2, code=1), "torch": torch.__version__}
    store.save(1, saved)
    state = {"tokens": Counter(web=0), "torch": None}
    store.load(state)
    assert_same(state, saved)


def test_a_lazy_module_is_refused_by_its_path(store):
    store.save(1, trained(1))
    model = torch.nn.Sequential(torch.nn.LazyLinear(11))
    with pytest.raises(stepvault.InvalidError, match=r"'model\.0\.weight'.*Run one batch"):
        store.load({"model": model, "optim": torch.optim.AdamW(model.parameters())})

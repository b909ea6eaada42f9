"""stepvault.dcp under PyTorch's own torch.distributed.checkpoint, in one process."""

import copy
import io
import json
import shutil
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import _EmptyStateDictLoadPlanner
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import _load_state_dict
from torch.testing import assert_close

import stepvault
from stepvault.dcp import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "store"
    stepvault.dcp.close(tmp_path / "store")


def failure(call, *arguments, **options):
    """What DCP wraps in its CheckpointException."""
    with pytest.raises(CheckpointException) as caught:
        call(*arguments, **options)
    return caught.value.failures[0][0]


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        assert_same(list(got.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor | np.ndarray):
        assert_close(got, expected, rtol=0, atol=0)
    else:
        assert got == expected


class Job:
    def __init__(self, seed, steps=0):
        torch.manual_seed(seed)
        layers = torch.nn.Linear(6, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 2)
        self.model = torch.nn.Sequential(*layers)
        groups = [{"params": layer.parameters(), "lr": 0.1} for layer in reversed(layers)]
        self.optim = torch.optim.AdamW(groups)
        self.sched = torch.optim.lr_scheduler.MultiStepLR(self.optim, [4 + seed])
        self.train(steps)

    def train(self, steps):
        for _ in range(steps):
            self.model(torch.arange(24.0).reshape(4, 6).sin()).square().sum().backward()
            self.optim.step()
            self.optim.zero_grad()
            self.sched.step()
        return list(self.model.state_dict().values())

    def objects(self):
        return {"model": self.model, "optim": self.optim, "sched": self.sched}

    def named(self):
        model, optim = get_state_dict(self.model, self.optim)
        return {"model": model, "optim": optim, "sched": self.sched}


def assorted(seed):
    torch.manual_seed(seed)
    return {
        "matrix": torch.randn(70, 90).t(),
        "inner": {"half": torch.randn(5).bfloat16(), "scalar": torch.tensor(seed), "n": seed},
        "list": [torch.randn(2), {"x": f"größe {seed}"}, [seed, 2.5]],
        "plain list": [1, 2] * (seed + 1),
        "long list": list(range(seed, 500)),
        "tuple": (seed, torch.randn(3), {"inside": None}),
        "array": np.arange(seed + 4),
        "empty": torch.empty(0, 3),
        "bytes": bytes([seed]) * 9000,
        "dotted.key": 2**80 + seed,
    }


def test_values_and_types_come_back_every_way(path):
    saved = dcp.save(assorted(0), storage_writer=Writer(path, step=7, metrics={"loss": 2.5}))
    loaded, reader = assorted(1), Reader(path)
    dcp.load(loaded, storage_reader=reader)
    assert_same(loaded, assorted(0))
    assert reader.checkpoint == saved.storage_data
    assert (reader.checkpoint.step, reader.checkpoint.metrics) == (7, {"loss": 2.5})
    with stepvault.Store(path) as store:
        assert_same(store.read(), assorted(0))
        store.save(8, assorted(2))
    dcp.load(loaded, storage_reader=Reader(path))
    assert_same(loaded, assorted(2))


def test_metadata_is_what_dcp_itself_would_give(path, tmp_path):
    state = assorted(0) | Job(0, steps=1).named()
    dcp.save(state, checkpoint_id=tmp_path / "theirs")
    dcp.save(state, storage_writer=Writer(path, step=0))
    theirs = dcp.FileSystemReader(tmp_path / "theirs").read_metadata()
    ours = Reader(path).read_metadata()
    assert ours.planner_data == theirs.planner_data
    for about in theirs.state_dict_metadata.values():
        if isinstance(about, dcp.TensorStorageMetadata):
            about.properties = dcp.metadata.TensorProperties(about.properties.dtype)
    assert ours.state_dict_metadata == theirs.state_dict_metadata


def test_load_without_a_template(path):
    dcp.save(assorted(0), storage_writer=Writer(path, step=0))
    _load_state_dict(state := {}, Reader(path), planner=_EmptyStateDictLoadPlanner(), no_dist=True)
    assert_same(state, assorted(0))


@pytest.mark.parametrize("form", [Job.named, Job.objects])
def test_store_resumes_what_the_writer_saved(path, form):
    original, fresh = Job(0, steps=2), Job(1)
    dcp.save(form(original), storage_writer=Writer(path, step=2))
    with stepvault.Store(path) as store:
        assert store.resume(fresh.objects()).step == 2
    assert_same(fresh.train(4), original.train(4))


def test_reader_resumes_what_a_store_saved(path):
    original, named, numbered = Job(0, steps=2), Job(1), Job(1, steps=1)
    for job in (original, named, numbered):
        del job.sched.milestones  # DCP cannot load a dict with other keys than the present ones
        job.sched = torch.optim.lr_scheduler.StepLR(job.optim, 3)
    with stepvault.Store(path) as store:
        store.save(2, original.objects())
    dcp.load(state := named.named(), storage_reader=Reader(path))
    set_state_dict(
        named.model, named.optim, model_state_dict=state["model"], optim_state_dict=state["optim"]
    )
    dcp.load(numbered.objects(), storage_reader=Reader(path))
    expected = original.train(4)
    assert_same(named.train(4), expected)
    assert_same(numbered.train(4), expected)


def test_reader_resumes_a_weight_that_was_never_updated(path):
    saved, job = Job(0), Job(0)
    saved.model[0].requires_grad_(False)
    saved.train(2)
    stepvault.Store(path).save(2, saved.objects())
    dcp.load(state := job.named(), storage_reader=Reader(path))
    set_state_dict(
        job.model, job.optim, model_state_dict=state["model"], optim_state_dict=state["optim"]
    )
    saved.model[0].requires_grad_(True)
    assert_same(job.train(3), saved.train(3))


def test_optimizer_that_dcp_would_leave_empty_is_reported(path):
    dcp.save(Job(0, steps=1).objects(), storage_writer=Writer(path, step=1))
    with pytest.warns(stepvault.StoreWarning, match="state for the optimizer 'optim'"):
        dcp.load(Job(0).objects(), storage_reader=Reader(path))


def test_roles_are_those_that_a_store_gives(path, run_stepvault):
    job = Job(0, steps=1)
    named = job.named() | {"sched": 0}
    dcp.save({"app": {"average": named["model"], **named}}, storage_writer=Writer(path, step=1))
    with stepvault.Store(path) as store:
        store.save(2, {"app": job.objects()})

    def roles(step):
        tensors = json.loads(run_stepvault("show", path, step, "--json").stdout)["tensors"]
        known = [tensor for tensor in tensors if tensor["role"] not in ("other", "buffer")]
        return {tensor["name"]: (tensor["role"], tensor.get("parameter")) for tensor in known}

    assert roles(1) == roles(2)
    assert roles(1)["app.optim.state.0.weight.exp_avg"] == ("moment1", "app.model.0.weight")


def test_imported_file_loads_with_a_cast_and_in_part(path, tmp_path, run_stepvault):
    tensors = {"a.weight": torch.randn(9, 4), "b": torch.randn(3)}
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    run_stepvault("import", tmp_path / "model.safetensors", path)
    state = {"a": {"weight": torch.zeros(9, 4, dtype=torch.float16)}}
    dcp.load(state, storage_reader=Reader(path))
    assert torch.equal(state["a"]["weight"], tensors["a.weight"].half())


def test_refs_and_tied_tensors(path):
    for step in (5, 3):
        state = {"a": torch.full((9,), step), "b": torch.full((9,), -step)}
        dcp.save(state, storage_writer=Writer(path, step=step))
    tied = torch.zeros(9, dtype=torch.int64)
    for ref, expected in (("latest", -3), ("latest~1", -5), (3, -3)):
        dcp.load({"a": tied, "b": tied}, storage_reader=Reader(path, ref))
        assert tied.tolist() == [expected] * 9


def test_custom_planners(path):
    class Negating(dcp.DefaultSavePlanner):
        def transform_object(self, item, value):
            return super().transform_object(item, -value)

    class OneBuffer(dcp.DefaultLoadPlanner):
        buffer = torch.empty(4)

        def resolve_tensor(self, item):
            return self.buffer

        def commit_tensor(self, item, tensor):
            self.state_dict[item.dest_index.fqn].copy_(tensor)

    state = {"a": torch.randn(4), "b": torch.randn(4), "n": 3}
    dcp.save(state, storage_writer=Writer(path, step=0), planner=Negating())
    loaded = {"a": torch.zeros(4), "b": torch.zeros(4), "n": 0}
    dcp.load(loaded, storage_reader=Reader(path), planner=OneBuffer())
    assert_same(loaded, {name: -value for name, value in state.items()})


@pytest.mark.parametrize("value", [io.BytesIO(b"x"), torch.nn.Linear(1, 1), [slice(3)]], ids=type)
def test_what_needs_pickle_is_refused_by_name(path, value):
    state = {"weight": torch.ones(2), "extra": {"thing": value}}
    error = failure(dcp.save, state, storage_writer=Writer(path, step=0))
    assert isinstance(error, stepvault.InvalidError) and "extra.thing" in str(error)
    assert not list(path.glob("manifests/*"))


def test_errors_are_not_masked(path, tmp_path):
    state = {"weight": torch.randn(100_000)}

    def load_error(*arguments):
        return failure(dcp.load, state, storage_reader=Reader(*arguments))

    assert isinstance(load_error(path), stepvault.NotFoundError)
    with pytest.raises(stepvault.NotFoundError):
        Reader(path).read_metadata()
    with pytest.raises(stepvault.InvalidError, match="checkpoint_id"):
        dcp.save(state, storage_writer=Writer(path, step=0), checkpoint_id=tmp_path / "step-0")
    error = failure(dcp.save, state, storage_writer=Writer(path, step=-1))
    assert isinstance(error, stepvault.InvalidError)

    dcp.save(state, storage_writer=Writer(path, step=0))
    assert isinstance(load_error(path, 99), stepvault.NotFoundError)
    for folder in ("packs", "manifests"):
        shutil.copytree(path, copied := tmp_path / folder)
        for file in (copied / folder).iterdir():
            file.chmod(0o600)
            file.write_bytes(bytes(byte ^ 1 for byte in file.read_bytes()))
        assert isinstance(load_error(copied), stepvault.CorruptionError)


def test_async_saves_keep_their_own_snapshots_and_order(path):
    class Held(dcp.DefaultSavePlanner):
        go_on = threading.Event()

        def create_local_plan(self):
            assert self.go_on.wait(30)
            return super().create_local_plan()

    state, expected, futures = {"weight": torch.zeros(1000), "list": [0]}, [], []
    for step in range(3):
        expected.append(copy.deepcopy(state))
        writer = Writer(path, step=step)
        futures.append(dcp.async_save(state, storage_writer=writer, planner=Held()))
        state["weight"] += 1
        state["list"].append(step)
        threading.Timer(0.2, Held.go_on.set).start()
    assert [future.result().storage_data.step for future in futures] == [0, 1, 2]
    with stepvault.Store(path) as store:
        assert [checkpoint.step for checkpoint in store.history()] == [2, 1, 0]
        assert_same([store.read(step) for step in range(3)], expected)


def test_staging_reuses_its_buffers_even_after_a_failure(path):
    addresses = []

    class Failing(dcp.DefaultSavePlanner):
        def set_up_planner(self, state_dict, storage_meta=None, is_coordinator=False):
            addresses.append(state_dict["weight"])
            raise RuntimeError("no plan")

    state = {"weight": torch.zeros(1000)}
    for step in range(2):
        future = dcp.async_save(state, storage_writer=Writer(path, step=step), planner=Failing())
        assert str(failure(future.result)) == "no plan"
    assert addresses[0].data_ptr() == addresses[1].data_ptr() != state["weight"].data_ptr()
    state["weight"] = torch.ones(1000)
    dcp.async_save(state, storage_writer=Writer(path, step=2)).result()
    with stepvault.Store(path) as store:
        assert_same(store.read(), state)


def test_digit_keys_keep_the_type_that_the_state_has(tmp_path):
    class Counts:
        def __init__(self, counts):
            self.counts = counts

        def state_dict(self):
            return self.counts

        def load_state_dict(self, counts):
            self.counts = counts

    saved = {"texts": Counts({"7": 1}), "numbers": Counts({7: 2})}
    dcp.save(saved, storage_writer=stepvault.dcp.Writer(tmp_path, step=1))
    state = {"texts": Counts({"7": 0}), "numbers": Counts({7: 0})}
    stepvault.Store(tmp_path).load(state)
    assert (state["texts"].counts, state["numbers"].counts) == ({"7": 1}, {7: 2})

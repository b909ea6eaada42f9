"""Saves in the background: their snapshots, their failures, and the end of the process."""

import concurrent.futures
import contextlib
import copy
import gc
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from states import assert_same, train_step, trained

import stepvault
from stepvault._overlap import Overlap


@pytest.fixture
def held_check(monkeypatch):
    """While this is entered, a background save has not finished copying."""
    verify, may_end = Overlap.verify, threading.Event()
    may_end.set()
    monkeypatch.setattr(Overlap, "verify", lambda self: may_end.wait(30) and verify(self))

    @contextlib.contextmanager
    def hold():
        may_end.clear()
        try:
            yield
        finally:
            may_end.set()

    return hold


def large_training(**options):
    weights = torch.nn.ParameterList(torch.randn(1 << 18) for _ in range(12))
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    optimizer = torch.optim.Adam(weights, **options)
    optimizer.step()
    return {"model": weights, "optim": optimizer, "other": torch.randn(1 << 20)}


def test_changes_after_the_call_are_not_in_the_checkpoint(store):
    state = {"w": torch.randn(1 << 22), "view": torch.randn(900, 900).T, "seen": [1]}
    expected = []
    for step in range(3):
        expected.append(copy.deepcopy(state))
        pending = store.save_async(step, state)
        state["w"].add_(1)
        state["view"].neg_()
        state["seen"].append(step)
    assert pending.result().step == 2 and pending.done()
    assert_same([store.read(step) for step in range(3)], expected)


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_the_next_step_waits_for_the_overlapped_copy(store, options):
    state = large_training(**options)
    for step in range(0, 6, 2):
        store.save(step, state)
        store.save_async(step + 1, state, overlap=state["optim"])
        state["other"].add_(1)
        state["optim"].step()
    for step in range(0, 6, 2):
        assert_same(store.read(step + 1), store.read(step))


def test_a_compiled_step_waits_too_and_is_not_compiled_again(store):
    state, graphs = large_training(), []
    step = torch.compile(
        state["optim"].step, backend=lambda graph, _: graphs.append(graph) or graph
    )
    counts = []
    for number in range(4):
        expected = copy.deepcopy(state["model"].state_dict())
        store.save_async(number, state, overlap=state["optim"])
        step()
        assert_same(store.read(path="model"), expected)
        counts.append(len(graphs))
    assert counts[0] > 0 and counts[1] == counts[-1]


def test_no_tensor_is_kept_alive_after_its_save_or_load(store):
    gc.disable()
    try:
        for use in (store.save, store.save_async, lambda _, state: store.load(state)):
            tensor = torch.ones(4)
            alive = weakref.ref(tensor)
            use(1, {"w": tensor})
            store.wait()
            del tensor
            assert alive() is None
    finally:
        gc.enable()


def test_tensors_that_are_reallocated_between_saves(store):
    state = trained(1)
    for step in range(3):
        store.save_async(step, state, overlap=state["optim"])
        train_step(state["model"], state["optim"])
        state["optim"].load_state_dict(copy.deepcopy(state["optim"].state_dict()))
    store.save_async(3, state, overlap=state["optim"])
    moments = state["optim"].state[state["model"][0].weight]
    assert_same(store.read()["optim"]["state"]["0.weight"], moments)


def test_memory_that_is_given_up_during_the_copy_is_still_saved(store):
    state = large_training()
    expected = copy.deepcopy(state["model"].state_dict())
    pending = store.save_async(1, state, overlap=state["optim"])
    for weight in state["model"]:
        weight.data = torch.zeros_like(weight)
    del state
    gc.collect()
    pending.result()
    assert_same(store.read()["model"], expected)


EARLY_CHANGES = {
    "in place": lambda weight, moment: weight.detach()[5].add_(1),
    "through DLPack": lambda weight, moment: np.from_dlpack(moment).fill(0),
}


@pytest.mark.parametrize("change", EARLY_CHANGES)
def test_a_deferred_tensor_changed_early_fails_the_save(store, held_check, change):
    state = large_training()
    store.save(1, state)
    with held_check():
        pending = store.save_async(2, state, overlap=state["optim"])
        weight = state["model"][3]
        EARLY_CHANGES[change](weight, state["optim"].state[weight]["exp_avg"])
        with pytest.raises(TimeoutError):
            pending.result(timeout=0.01)
    with pytest.raises(stepvault.InvalidError, match=r"\.3.* changed before it was copied"):
        pending.result()
    assert [checkpoint.step for checkpoint in store.history()] == [1]


UNCOUNTED_WRITES = {
    "data": lambda weight: weight.data[5:6].clamp_(7, 8),
    "data of a view": lambda weight: weight[5].data.zero_(),
    "numpy": lambda weight: weight.detach().numpy().put(5, 7),
    "asarray": lambda weight: np.asarray(weight.detach()).put(5, 7),
}


@pytest.mark.parametrize("write", UNCOUNTED_WRITES)
def test_a_write_that_no_version_counter_sees_waits_for_the_copy(store, held_check, write):
    state, attributes = large_training(), set(vars(torch.Tensor))
    expected = copy.deepcopy(state["model"].state_dict())
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with held_check():
            store.save_async(1, state, overlap=state["optim"])
            pool.submit(UNCOUNTED_WRITES[write], state["other"]).result(10)
            assert torch.nn.LazyLinear(2).weight.data.numel() == 0
            assert torch.eye(2).to_sparse().data.is_sparse
            writing = pool.submit(UNCOUNTED_WRITES[write], state["model"][11])
            with pytest.raises(TimeoutError):
                writing.result(0.1)
        writing.result()
    assert set(vars(torch.Tensor)) == attributes
    assert_same(store.read(path="model"), expected)


@pytest.mark.parametrize("form", [lambda model: model, torch.nn.Module.state_dict])
def test_only_tensors_with_an_earlier_alias_are_copied_at_once(store, held_check, form):
    state = large_training()
    weights, expected = state["model"], copy.deepcopy(state["model"].state_dict())
    state["model"] = form(weights)
    aliases = weights[10].data, weights[11].detach().numpy()
    with held_check():
        store.save_async(1, state, overlap=state["optim"])
        for alias in aliases:
            alias[:] = 0
    assert_same(store.read(path="model"), expected)
    with held_check():
        pending = store.save_async(2, state, overlap=state["optim"])
        weights[0].detach().zero_()
    with pytest.raises(stepvault.InvalidError, match="changed before it was copied"):
        pending.result()


def test_an_embedding_that_rescales_its_rows_is_copied_at_once(store, held_check):
    model = torch.nn.Sequential(torch.nn.Embedding(100, 8, max_norm=0.1))
    expected = copy.deepcopy(model.state_dict())
    with held_check():
        store.save_async(1, model, overlap=torch.optim.SGD(model.parameters()))
        model(torch.tensor([5]))
    assert_same(store.read(), expected)


@pytest.mark.parametrize("call", ["save", "save_async", "resume", "read", "history", "close"])
def test_a_failure_that_nobody_asked_for_is_raised_once_at_the_next_call(store, held_check, call):
    state = trained(1)
    with held_check():
        store.save_async(1, state, overlap=state["optim"])
        state["model"][0].weight.detach().zero_()
    arguments = {"save": (2, state), "save_async": (2, state), "resume": (state,)}.get(call, ())
    with pytest.raises(stepvault.InvalidError, match="background save of step 1 failed"):
        getattr(store, call)(*arguments)
    if call != "close":
        assert store.save(1, state).parent is None


def test_a_store_made_for_one_save_is_let_go(store, tmp_path):
    """Each holds threads, files and a copy of the state."""
    gc.disable()
    try:
        other = stepvault.Store(tmp_path / "other")
        alive = weakref.ref(other._session)
        other.save_async(1, {"w": torch.ones(4)}).result()
        del other
        store.save(1, {"n": 1})
        assert alive() is None
    finally:
        gc.enable()


def test_another_store_on_the_folder_waits_for_a_pending_save(store, held_check, monkeypatch):
    home, name = os.path.split(store.location)
    monkeypatch.setenv("HOME", home)
    state = {"n": 0}
    with concurrent.futures.ThreadPoolExecutor(1) as pool, held_check():
        store.save_async(1, {"n": 1})
        resuming = pool.submit(stepvault.Store(f"~/{name}").resume, state)
        concurrent.futures.wait([resuming], timeout=0.1)
    assert resuming.result().step == state["n"] == 1


def test_threads_take_turns(store):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        saves = list(pool.map(lambda step: store.save_async(step, {"n": step}), range(12)))
    assert [store.read(save.result())["n"] for save in saves] == list(range(12))


class Calls:
    def __init__(self, function):
        self.state_dict = self.load_state_dict = function


def test_a_signal_handler_that_saves_runs_after_the_save_that_it_interrupted(store):
    before = signal.signal(signal.SIGUSR1, lambda *_: store.save(2, {"n": 2}))
    try:
        store.save_async(1, {"x": Calls(lambda: signal.raise_signal(signal.SIGUSR1))})
    finally:
        signal.signal(signal.SIGUSR1, before)
    with pytest.raises(stepvault.InvalidError, match="inside its own save"):
        store.save(3, {"x": Calls(lambda: store.save(4, {}))})
    assert [checkpoint.step for checkpoint in store.history()] == [2, 1]


def test_overlap_takes_optimizers(store):
    state = trained(1)
    with pytest.raises(stepvault.InvalidError, match="overlap= takes"):
        store.save_async(1, state, overlap=True)


def test_a_forked_child_cannot_disturb_the_store(store):
    state = large_training()
    pending = store.save_async(1, state, overlap=state["optim"])
    if (child := os.fork()) == 0:
        status = 1
        try:
            pending.wait_copied()
            store.close()
            store.save(2, state)
        except stepvault.ForkedError:
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert store.history() == [pending.result()]


AT_EXIT = """
import atexit, multiprocessing, resource, sys, torch, stepvault

def save(folder, file_limit):
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    stepvault.Store(folder).save_async(7, {"w": torch.ones(1 << 23).uniform_()})

atexit.register(print, "other handlers ran")
folder, limit = sys.argv[1], int(sys.argv[2])
child = multiprocessing.get_context("fork").Process(target=save, args=(folder + "/child", limit))
child.start()
child.join()
print("child", child.exitcode)
save(folder + "/main", limit)
"""


def test_exit_waits_for_a_pending_save(run, tmp_path):
    assert "child 0" in run(sys.executable, "-c", AT_EXIT, tmp_path, 1 << 40).stdout
    for name in ("main", "child"):
        assert stepvault.Store(tmp_path / name).read(7)["w"].shape == (1 << 23,)


def test_a_failure_at_exit_is_reported_and_sets_the_status(run, tmp_path):
    done = run(sys.executable, "-c", AT_EXIT, tmp_path, 1 << 16, status=1)
    assert done.stderr.count("background save of step 7 failed") == 2
    assert done.stdout.splitlines() == ["child 1", "other handlers ran"]


CLOSED = """
from stepvault._native import ffi, lib
ffi.dlclose(lib)
print(open("/proc/self/maps").read())
"""


def test_the_library_stays_mapped_for_its_threads_while_python_shuts_down(run):
    assert "libstepvault.so" in run(sys.executable, "-c", CLOSED).stdout


INTERRUPTED = """
import sys, torch, stepvault
store = stepvault.Store(sys.argv[1])
class Announcer:
    state_dict = load_state_dict = lambda self: print("saving", flush=True)
try:
    # 64 GiB of distinct views, which no disk takes before the signal comes.
    noise = torch.randn((1 << 24) + 1024)
    store.save(1, {"w": [noise[i : i + (1 << 24)] for i in range(1024)], "said": Announcer()})
except KeyboardInterrupt:
    store.save(2, {"n": 1})
"""


def test_ctrl_c_cancels_a_save_and_leaves_the_store_usable(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED, tmp_path]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"saving\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 0
        finally:
            process.kill()
    assert [checkpoint.step for checkpoint in stepvault.Store(tmp_path).history()] == [2]

"""CUDA tensors on a real GPU. scripts/gpu-check.sh runs these."""

import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import stepvault
import stepvault.dcp
from stepvault._native import check, ffi, lib, new_handle

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

BUSY_CYCLES = 10**9  # about half a second


@pytest.fixture
def store(tmp_path):
    with stepvault.Store(tmp_path / "store") as opened:
        yield opened


def training(seed=0, width=2048, shard=False, **adam):
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(width, width) for _ in range(4)]
    model = torch.nn.Sequential(*layers, torch.nn.BatchNorm1d(width)).cuda()
    if shard:
        fully_shard(model)
    return {"model": model, "optim": torch.optim.AdamW(model.parameters(), **adam)}


def train(state, step):
    model, optimizer = state["model"], state["optim"]
    torch.manual_seed(step)
    optimizer.zero_grad()
    model(torch.randn(16, model[0].in_features, device="cuda")).sin().mean().backward()
    optimizer.step()


def contents(state):
    both = state["model"].state_dict(), state["optim"].state_dict()["state"]
    return torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda t: (t.to_local() if isinstance(t, DTensor) else t).clone(), both
    )


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def assert_latest(store, expected, **options):
    fresh = training(seed=99, **options)
    store.load(fresh)
    assert_same(contents(fresh), expected)


def views():
    base = torch.randn(3000, 2100, device="cuda")
    cube = torch.randn(8, 32, 20, 24, device="cuda")
    return {
        "dense": base.bfloat16(),
        "transposed": base.clone().T,
        "columns": base.clone()[5:, 7:1000],
        "every third": base.clone()[:200:2, ::3],
        "channels last": cube.contiguous(memory_format=torch.channels_last),
        "window": cube[1:, 2:30, :, 3:9].permute(2, 0, 3, 1),
        "several blocks": torch.randn(9000, 5000, device="cuda").T,
        "conjugate": torch.randn(50, dtype=torch.complex64, device="cuda").conj(),
        "scalar": torch.randn((), device="cuda"),
        "mask": base[0] > 0,
        "empty": base[:0],
        "host": torch.randn(100),
    }


@pytest.mark.parametrize("background", [False, True])
def test_views_round_trip(store, background):
    saved, loaded = views(), views()
    store.save_async(1, saved).result() if background else store.save(1, saved)
    assert_same(store.read(), {name: view.cpu() for name, view in saved.items()})
    around = loaded["columns"]._base[:, :7].clone()
    store.load(loaded)
    assert_same(loaded, saved)
    assert_same(loaded["columns"]._base[:, :7], around)


def test_expanded_tensors_are_saved(store):
    wide = torch.randn(1000, 1, device="cuda").expand(1000, 3000)
    store.save_async(1, {"wide": wide}).result()
    assert_same(store.read()["wide"], wide.cpu())


@pytest.mark.parametrize("side", [False, True])
def test_saves_and_loads_follow_the_current_stream(store, side):
    with torch.cuda.stream(torch.cuda.Stream() if side else None):
        tensor = torch.zeros(1 << 24, device="cuda")
        for step, save in enumerate([store.save, store.save_async] * 2):
            torch.cuda._sleep(BUSY_CYCLES // 4)
            tensor.fill_(step + 1)
            save(step, {"t": tensor})
            with torch.cuda.stream(torch.cuda.Stream()):
                tensor.fill_(-1)
                torch.cuda.synchronize()
            assert store.read()["t"].unique().tolist() == [step + 1]
        torch.cuda._sleep(BUSY_CYCLES // 4)
        tensor.fill_(-2)
        store.load({"t": tensor})
        assert tensor.unique().tolist() == [4]


@pytest.mark.parametrize("adam", [{}, {"fused": True}])
def test_overlap_holds_the_stream_and_not_the_host(store, adam):
    state = training(**adam)
    train(state, 0)
    for step in (1, 2):  # the first pins the pool and loads kernels, which takes the host a while
        store.wait()
        torch.cuda._sleep(2 * BUSY_CYCLES)
        train(state, step)
        expected, start = contents(state), time.perf_counter()
        reached = torch.cuda.current_stream().record_event()
        store.save_async(step, state, overlap=state["optim"])
        train(state, 10 + step)
        ran_ahead = not reached.query()
    assert ran_ahead, f"the host waited {time.perf_counter() - start:.2f} s"
    assert_latest(store, expected, **adam)


def test_a_step_right_behind_a_long_copy_waits(store):
    weight = torch.nn.Parameter(torch.ones(1 << 28, device="cuda"))
    weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.SGD([weight], lr=1)
    for step in range(3):
        store.save_async(step, {"w": weight.data}, overlap=optimizer)
        optimizer.step()
        assert [*map(float, store.read()["w"].aminmax())] == [1 - step] * 2


@pytest.mark.parametrize("overlap", [False, True])
def test_a_pool_smaller_than_the_state(tmp_path, overlap):
    state = training()
    with stepvault.Store(tmp_path, pinned_bytes=40 << 20) as store:
        train(state, 0)
        expected = contents(state)
        store.save_async(1, state, overlap=state["optim"] if overlap else None)
        train(state, 1)
        assert_latest(store, expected)


@pytest.mark.parametrize("counted", [False, True])
def test_a_write_before_the_step_fails_the_save(store, counted):
    state = training()
    train(state, 0)
    store.save_async(0, state, overlap=state["optim"]).result()
    weight = state["model"][1].weight
    alias = weight.detach() if counted else weight.data
    torch.cuda._sleep(BUSY_CYCLES)
    pending = store.save_async(1, state, overlap=state["optim"])
    alias.mul_(2)
    train(state, 1)
    with pytest.raises(stepvault.InvalidError, match=r"'model.1.weight' .* changed before"):
        pending.result()
    assert [checkpoint.step for checkpoint in store.history()] == [0]


def test_tensors_live_until_they_are_copied(store):
    state = training()
    train(state, 0)
    expected = contents(state)
    torch.cuda._sleep(BUSY_CYCLES)
    store.save_async(1, state, overlap=state["optim"])
    state["optim"].state.clear()
    for weight in state["model"].parameters():
        weight.data = torch.full_like(weight, 7)
    _reused = [torch.full((2048, 2048), 7.0, device="cuda") for _ in range(16)]
    assert_latest(store, expected)


def test_a_graph_is_captured_during_a_save(store):
    tensor, counter = torch.randn(1 << 27, device="cuda"), torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    pending = store.save_async(1, {"t": tensor})
    with torch.cuda.graph(graph):
        counter += 1
        pending.result()
    graph.replay()
    assert counter.item() == 1


def test_damage_does_not_reach_the_device(store, tmp_path):
    saved = torch.rand(1 << 22, device="cuda") + 1
    store.save(1, {"t": saved})
    (pack,) = (tmp_path / "store").rglob("*.pack")
    with pack.open("r+b") as file:
        file.seek(5_000_000)
        file.write(b"not what was written")
    target = torch.zeros_like(saved)
    with pytest.raises(stepvault.CorruptionError):
        store.load({"t": target})
    assert ((target == saved) | (target == 0)).all() and (target == 0).any()


def test_a_resumed_run_matches(store):
    state = training(fused=True) | {"rng": stepvault.GlobalRNG()}
    train(state, 0)
    store.save_async(0, state, overlap=state["optim"])
    noise = torch.rand(4, device="cuda")
    train(state, 1)
    resumed = training(seed=5, fused=True) | {"rng": stepvault.GlobalRNG()}
    store.resume(resumed)
    assert_same(torch.rand(4, device="cuda"), noise)
    train(resumed, 1)
    assert_same(contents(resumed), contents(state))


@pytest.fixture(params=["nccl", "cpu:gloo,cuda:nccl"])
def backend(request, tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group(request.param, f"file://{tmp_path}/group", rank=0, world_size=1)
    yield request.param
    dist.destroy_process_group()


def test_dtensors_directly_and_through_dcp(backend, tmp_path):
    state = training(shard=True)
    train(state, 0)
    expected = contents(state)
    with stepvault.Store(tmp_path / "direct") as store:
        store.save_async(1, state, overlap=state["optim"])
        train(state, 1)
        assert_latest(store, expected, shard=True)
        assert_latest(store, expected)

    def flat(of):
        return dict(zip(("model", "optim"), get_state_dict(of["model"], of["optim"]), strict=True))

    expected, writer = contents(state), stepvault.dcp.Writer(tmp_path / "dcp", step=2)
    if "gloo" in backend:
        saving = dcp.async_save(flat(state), storage_writer=writer)
        train(state, 2)
        saving.result()
    else:
        dcp.save(flat(state), storage_writer=writer)
    fresh = training(seed=3, shard=True)
    loaded = flat(fresh)
    dcp.load(loaded, storage_reader=stepvault.dcp.Reader(tmp_path / "dcp"))
    set_state_dict(
        fresh["model"],
        fresh["optim"],
        model_state_dict=loaded["model"],
        optim_state_dict=loaded["optim"],
    )
    assert_same(contents(fresh), expected)


def test_nccl_joins_and_gives_up_on_an_absent_rank(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")

    def join(size, timeout_ms):
        options = ffi.new("sv_nccl_options *", {"size": size, "timeout_ms": timeout_ms})
        check(lib.sv_nccl_id_new(ffi.addressof(options, "id")))
        return new_handle("sv_group", lib.sv_nccl_group_new, options)

    lib.sv_nccl_group_free(join(1, 60_000))
    start = time.monotonic()
    with pytest.raises(stepvault.GroupError, match="no answer in 1 s"):
        join(2, 1000)
    assert time.monotonic() - start < 10

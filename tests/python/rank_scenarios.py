"""Runs under torchrun for test_ranks.py: rank_scenarios.py FOLDER SCENARIO...

Each rank leaves FOLDER/SCENARIO.RANK, which is empty if the scenario passed there.
"""

import itertools
import os
import re
import sys
import time
import traceback
import warnings
from pathlib import Path
from threading import Event
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from states import assert_same, small_model, train_step, trained
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torchdata.stateful_dataloader import StatefulDataLoader

import stepvault
from stepvault._native import lib
from stepvault._overlap import Overlap

LAYOUTS = {4: ["ddp", "fsdp", "hsdp", "fsdp_tp"], 3: ["ddp", "fsdp"]}
INPUTS = torch.linspace(-1, 1, 40).view(8, 5)


def training(layout, seed):
    """Seven and three rows make shards that are uneven, and some that are empty."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(5, 12), nn.GELU(), nn.Linear(12, 7), nn.Linear(7, 3))
    if layout == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    elif layout == "fsdp":
        fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    elif layout != "plain":
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        if layout == "fsdp_tp":
            parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        fully_shard(model, mesh=mesh["dp"] if layout == "fsdp_tp" else mesh)
    return {"model": model, "optim": torch.optim.AdamW(model.parameters(), lr=0.01)}


def advance(state):
    return train_step(state["model"], state["optim"], INPUTS)


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def gathered(state):
    """The weights and optimizer state, by PyTorch's own collectives."""
    weights = list(state["optim"].param_groups[0]["params"])
    moments = [{k: whole(v) for k, v in state["optim"].state[w].items()} for w in weights]
    return [list(map(whole, weights)), moments]


def check_loads(folder, layout, ranks):
    """Every saved layout loads into this one, and the model then gives the same losses."""
    state = training(layout, seed=2)
    for source in LAYOUTS[4]:
        expected, losses = torch.load(folder / f"{source}.pt")
        assert stepvault.Store(folder / source).resume(state).step == 2
        assert_same(gathered(state), expected)
        resumed = [advance(state) for _ in losses]
        exact = source == layout and ranks == 4
        assert resumed == (losses if exact else pytest.approx(losses, rel=1e-5))


def save_layouts(folder):
    for layout in LAYOUTS[4]:
        state = training(layout, seed=1)
        advance(state)
        advance(state)
        expected = gathered(state)
        pending = stepvault.Store(folder / layout).save_async(2, state, overlap=state["optim"])
        losses = [advance(state) for _ in range(2)]
        assert pending.result().logical_bytes == 3 * 4 * 187 + 6 * 4
        if dist.get_rank() == 0:
            torch.save([expected, losses], folder / f"{layout}.pt")
    dist.barrier()


def load_layouts(folder):
    for layout in LAYOUTS[4]:
        check_loads(folder, layout, 4)


def load_resized(folder):
    for layout in LAYOUTS[3]:
        check_loads(folder, layout, 3)


def placements(folder):
    mesh = init_device_mesh("cpu", (2, 2))
    choices = [Replicate(), Shard(0), Shard(1), _StridedShard(0, split_factor=2)]
    cases = list(itertools.product([(8, 4), (13, 3), (1, 5)], itertools.product(choices, repeat=2)))
    wholes = [
        torch.arange(shape[0] * shape[1]).view(shape) + i for i, (shape, _) in enumerate(cases)
    ]

    def spread(tensors):
        pairs = zip(tensors, cases, strict=True)
        return [distribute_tensor(t, mesh, case[1], src_data_rank=None) for t, case in pairs]

    store, expected = stepvault.Store(folder / "placements"), spread(wholes)
    store.save(1, expected)
    assert_same(store.read(), wholes)
    store.save(2, wholes)
    targets = spread(map(torch.zeros_like, wholes))
    store.load(targets)
    assert_same([t.to_local() for t in targets], [t.to_local() for t in expected])

    with pytest.raises(stepvault.InvalidError, match=r"'sum'.*redistribute"):
        store.save(3, {"sum": DTensor.from_local(torch.ones(2), mesh, [Partial(), Replicate()])})


def zero_redundancy(folder):
    def make(seed):
        state = training("ddp", seed)
        weights = state["model"].parameters()
        state["optim"] = ZeroRedundancyOptimizer(weights, torch.optim.AdamW, lr=0.01)
        return state | {"sched": torch.optim.lr_scheduler.ExponentialLR(state["optim"], 0.5)}

    def run(state):
        return [(advance(state), state["sched"].step()) for _ in range(3)]

    store, state = stepvault.Store(folder / "zero"), make(1)
    run(state)
    store.save_async(3, state, overlap=state["optim"])
    expected, resumed = run(state), make(2)
    store.resume(resumed)
    assert run(resumed) == expected
    assert len(store.read()["optim"]["state"]) == 6


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def own_shard_only(folder):
    """A rank that loads 96 MiB of moments into a fresh optimizer needs about its quarter."""

    def make():
        local = torch.randn(3 << 20)
        weight = nn.Parameter(DTensor.from_local(local, init_device_mesh("cpu", (4,)), [Shard(0)]))
        weight.grad = weight.detach()
        return {"w": weight, "optim": torch.optim.Adam([weight])}

    store, saved, state = stepvault.Store(folder / "large"), make(), make()
    saved["optim"].step()
    store.save(1, saved)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_bytes()
    store.load(state)
    assert peak_bytes() - before < (24 + 48) << 20
    moments = [each["optim"].state[each["w"]]["exp_avg"].to_local() for each in (state, saved)]
    assert_same(*moments)


def sharded_weight_changed_early(folder):
    """Multiplying by one changes only a version counter, and only on one rank."""
    store, state, changed = stepvault.Store(folder / "changed"), training("fsdp", 1), Event()
    advance(state)
    verify = Overlap.verify
    with mock.patch.object(Overlap, "verify", lambda self: changed.wait(30) and verify(self)):
        pending = store.save_async(1, state, overlap=state["optim"])
    if dist.get_rank() == 1:
        with torch.no_grad():
            state["model"][0].weight.mul_(1)
    changed.set()
    with pytest.raises(stepvault.InvalidError, match=r"'model\.0\.weight'.*changed before"):
        pending.result()


def ragged_list(folder):
    store = stepvault.Store(folder / "ragged")
    store.save(1, {"data": {"left": list(range(dist.get_rank()))}})
    with pytest.raises(stepvault.MismatchError, match=r"'data\.left' had another length.*PerRank"):
        store.load({"data": {}})


def replicas(folder):
    store = stepvault.Store(folder / "replicas")
    torch.manual_seed(0)
    saved = store.save(1, {"w": torch.randn(1 << 20)})
    assert saved.stored_bytes < 1.05 * saved.logical_bytes == 1.05 * (4 << 20)
    loaded = {"w": torch.zeros(1 << 20)}
    store.load(loaded)
    assert torch.equal(loaded["w"], torch.randn(1 << 20, generator=torch.manual_seed(0)))
    read = torch.tensor(lib.sv_store_counters(store._session.handle).read_bytes)
    dist.all_reduce(read)
    assert 0.9 * saved.stored_bytes < read <= 1.1 * saved.stored_bytes
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        store.save(2, {"w": torch.full((4,), dist.get_rank() // 2)})
    assert dist.get_rank() > 0 or "differ" in str(heard[0].message)
    state = {"w": torch.full((4,), -1)}
    store.load(state)
    assert state["w"].tolist() == [dist.get_rank() // 2] * 4


def own_state(rank):
    return {
        "w": torch.ones(2),
        "rng": stepvault.GlobalRNG(),
        "loader": StatefulDataLoader(range(rank, 100, 4), batch_size=None),
        "count": stepvault.PerRank(rank),
        "rows": stepvault.PerRank({"taken": torch.arange(rank + 1), "file": f"part{rank}"}),
    }


def per_rank(folder):
    rank, store = dist.get_rank(), stepvault.Store(folder / "per_rank")
    state = own_state(rank)
    torch.manual_seed(rank)
    samples = iter(state["loader"])
    for _ in range(rank + 1):
        next(samples)
    store.save(1, state)
    expected = torch.rand(1).item(), next(samples)

    fresh = own_state(rank) | {"count": stepvault.PerRank(-1), "rows": stepvault.PerRank(None)}
    store.resume(fresh)
    assert (torch.rand(1).item(), next(iter(fresh["loader"]))) == expected
    assert_same([fresh["count"].value, fresh["rows"].value], [rank, state["rows"].value])


def per_rank_resized(folder):
    store = stepvault.Store(folder / "per_rank")
    with pytest.raises(stepvault.MismatchError, match=r"'loader' is per-rank.*partial=True"):
        store.resume(own_state(dist.get_rank()))
    store.resume({"w": torch.zeros(2)}, partial=True)
    assert store.read(path="count") == {0: 0, 1: 1, 2: 2, 3: 3}
    assert store.read(path="rows.file")[2] == "part2"
    assert store.read()["rows"][3]["taken"].tolist() == [0, 1, 2, 3]


def stage(layers, seed):
    model = nn.ModuleDict({str(layer): small_model(seed + layer) for layer in layers})
    return {"model": model, "optim": torch.optim.Adam(model.parameters())}


def pipeline(folder):
    """Four stages of one layer are saved, and load as two replicated stages of two."""

    def trained_stage(layers):
        state = stage(layers, seed=0)
        for layer in state["model"].values():
            train_step(layer.eval(), state["optim"], torch.ones(2, 6))
        return state

    rank, store = dist.get_rank(), stepvault.Store(folder / "pipeline")
    store.save(1, trained_stage([rank]))
    layers = [rank % 2 * 2, rank % 2 * 2 + 1]
    state = stage(layers, seed=9)
    store.load(state)
    assert_same(gathered(state), gathered(trained_stage(layers)))
    assert len(store.read()["optim"]["state"]) == 4 * 6


def refusal_on_one_rank(folder):
    store, odd = stepvault.Store(folder / "refusal"), dist.get_rank() == 2
    for save in (store.save, lambda *arguments: store.save_async(*arguments).result()):
        with pytest.raises(stepvault.InvalidError, match=r"'bad'.*cannot be stored"):
            save(1, {"bad": object() if odd else 1})
    store.save(1, {"w": torch.ones(2)})
    for state in (
        {"w": torch.zeros(3 if odd else 2)},
        {"w": torch.zeros(2)} | ({"n": 0} if odd else {}),
    ):
        with pytest.raises(stepvault.MismatchError):
            store.load(state)
        assert not state["w"].any()


def failure_seen_by_one_rank(folder):
    (folder / "file").touch()
    store = stepvault.Store(folder / "blocked" / "store")
    dist.barrier()
    if dist.get_rank() == 0:
        (folder / "blocked").symlink_to(folder / "file")
    dist.barrier()
    pending = store.save_async(1, {"w": torch.ones(2)})
    if dist.get_rank() == 0:
        with pytest.raises(stepvault.Error):
            pending.result()
        (folder / "blocked").unlink()
    with pytest.raises(stepvault.Error, match="background save of step 1 failed"):
        store.save(2, {"w": torch.ones(2)})
    assert store.save(2, {"w": torch.ones(2)}).parent is None


def subgroups(folder):
    half, _ = dist.new_subgroups(2)
    index = dist.get_rank() // 2
    store = stepvault.Store(folder / f"half{index}", group=half)
    assert store.save(1, {"rank": stepvault.PerRank(dist.get_rank())}).ranks == 2
    assert store.read() == {"rank": dist.get_rank()}
    if dist.get_rank() == 1:
        assert stepvault.Store(folder / "alone", distributed=False).save(1, {"n": 1}).ranks == 1


def late_rank(folder):
    store = stepvault.Store(folder / "late", timeout=2)
    store.save(1, {"n": 1})
    if dist.get_rank() != 1:
        with pytest.raises(stepvault.GroupError):
            store.save(2, {"n": 2})
    dist.barrier()
    assert stepvault.Store(folder / "late").resume({"n": 0}).step == 1


def dead_rank(folder):
    """The survivors stay alive after their error, so their exit is not what tells the others."""
    store, rank = stepvault.Store(folder / "dead"), dist.get_rank()
    store.save(1, trained(1))
    dist.barrier()
    if rank == 2:
        (folder / "dead_rank.2").touch()
        os._exit(0)
    with pytest.raises(stepvault.GroupError):
        store.save_async(2, trained(2)).result(timeout=20)
    (folder / f"told.{rank}").touch()
    deadline = time.monotonic() + 25
    while len(list(folder.glob("told.*"))) < 3 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [checkpoint.step for checkpoint in store.history()] == [1]


def exit_after_destroy(folder):
    """The store is older than the process group, and its save outlives both."""
    EARLY_STORE.save_async(5, {"w": stepvault.PerRank(torch.randn(1 << 22))})
    dist.destroy_process_group()


if __name__ == "__main__":
    root = Path(sys.argv[1])
    EARLY_STORE = stepvault.Store(root / "early")
    dist.init_process_group("gloo")
    for scenario in sys.argv[2:]:
        report = root / f"{scenario}.{dist.get_rank()}"
        try:
            globals()[scenario](root)
        except BaseException:
            report.write_text(traceback.format_exc())
            raise
        report.touch()
    if dist.is_initialized():
        dist.destroy_process_group()

"""stepvault.dcp under torchrun. This file is also what each rank runs."""

import os
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import stepvault
from stepvault.dcp import Reader, Writer


class Job:
    def __init__(self, seed, sharded):
        torch.manual_seed(seed)
        # Uneven shards, and a last layer of which some ranks have nothing.
        self.model = torch.nn.Sequential(torch.nn.Linear(6, 7), torch.nn.Linear(7, 1))
        if sharded:
            fully_shard(self.model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
        self.optim = torch.optim.AdamW(self.model.parameters(), lr=0.1 + seed)

    def train(self, steps):
        for _ in range(steps):
            self.model(torch.arange(24.0).reshape(4, 6).sin()).square().sum().backward()
            self.optim.step()
            self.optim.zero_grad()
        return self

    def named(self):
        return dict(zip(("model", "optim"), get_state_dict(self.model, self.optim), strict=True))

    def load(self, reader):
        dcp.load(state := self.named(), storage_reader=reader)
        set_state_dict(
            self.model, self.optim, model_state_dict=state["model"], optim_state_dict=state["optim"]
        )
        return self

    def assert_goes_on_as_after(self, steps):
        expected = Job(0, sharded=False).train(steps + 2).model.parameters()
        for got, weight in zip(self.train(2).model.parameters(), expected, strict=True):
            torch.testing.assert_close(got.full_tensor(), weight)


def failures(call, *arguments, **options):
    with pytest.raises(CheckpointException) as caught:
        call(*arguments, **options)
    return {rank: error for rank, (error, _) in caught.value.failures.items()}


def table():
    return torch.arange(300 * 50.0).reshape(300, 50)


def split(tensor, axis):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    return distribute_tensor(tensor, mesh, [Shard(axis)])


def save_every_way(folder):
    job, path = Job(0, sharded=True), folder / "run"
    dcp.save(job.train(1).named(), storage_writer=Writer(path, step=1))
    dcp.save(job.train(1).named(), storage_writer=Writer(path, step=2), use_collectives=False)
    for step in (3, 4):
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        dcp.save(job.train(1).named(), storage_writer=Writer(path, step=step), planner=planner)
    group, future = dist.new_group(backend="gloo"), None
    for step, mode in {5: "thread", 6: "thread", 7: "process", 8: "process"}.items():
        future = dcp.async_save(
            job.train(1).named(),
            storage_writer=Writer(path, step=step, group=group),
            process_group=group,
            async_checkpointer_type=AsyncCheckpointerType(mode),
        )
    job.train(1)
    assert future.result().storage_data.step == 8
    with stepvault.Store(path) as store:
        store.save(9, {"model": job.model, "optim": job.optim})
        assert [(c.step, c.ranks) for c in store.history()] == [(s, 2) for s in range(9, 0, -1)]
    dcp.save({"table": split(table(), 0)}, storage_writer=Writer(folder / "table", step=0))


def per_rank_entries_go_to_their_ranks(folder):
    rank = dist.get_rank()
    own = {"tensor": torch.full((3,), rank), "position": 10 + rank}
    with stepvault.Store(folder / "own") as store:
        store.save(0, {"own": stepvault.PerRank(own), "shared": 1})
    state = {"own": {"tensor": torch.full((3,), -1), "position": 0}}
    dcp.load(state, storage_reader=Reader(folder / "own"))
    assert (state["own"]["tensor"].tolist(), state["own"]["position"]) == ([rank] * 3, 10 + rank)


def one_rank_works_alone(folder):
    if dist.get_rank() == 1:
        writer = Writer(folder / "alone", step=0)
        assert dcp.save({"x": table()}, storage_writer=writer, no_dist=True).storage_data.ranks == 1
        state = {"x": torch.zeros_like(table())}
        dcp.load(state, storage_reader=Reader(folder / "alone"), no_dist=True)
        assert torch.equal(state["x"], table())


def one_ranks_error_fails_all(folder):
    rank, path = dist.get_rank(), folder / "errors"
    state = {f"stage{rank}": {"weight": torch.ones(4), "thing": slice(1) if rank else 0}}
    errors = failures(dcp.save, state, storage_writer=Writer(path, step=0))
    assert len(errors) == 2 and all("stage1.thing" in str(error) for error in errors.values())
    state[f"stage{rank}"]["thing"] = (rank,)
    errors = failures(dcp.save, state, storage_writer=Writer(path, step=rank))
    assert all(isinstance(errors[rank], stepvault.MismatchError) for rank in (0, 1))
    for step in (0, 1):
        dcp.save(state, storage_writer=Writer(path, step=step))
    errors = failures(dcp.load, state, storage_reader=Reader(path, ref=rank))
    assert "ranks found different checkpoints" in str(errors[0])
    with stepvault.Store(path) as store:
        assert [stage["thing"] for stage in store.read().values()] == [(0,), (1,)]


def reader_reshards_every_save(folder):
    for step in range(1, 10):
        Job(1, sharded=True).load(Reader(folder / "run", step)).assert_goes_on_as_after(step)
    state = {"table": split(torch.zeros_like(table()), 1)}
    dcp.load(state, storage_reader=Reader(folder / "table"))
    assert torch.equal(state["table"].full_tensor(), table())


def store_reshards_the_writers_save(folder):
    job = Job(1, sharded=True)
    with stepvault.Store(folder / "run") as store:
        store.load({"model": job.model, "optim": job.optim}, 4)
    job.assert_goes_on_as_after(4)


def per_rank_entries_are_refused_on_other_ranks(folder):
    errors = failures(dcp.load, {"own": {"position": 0}}, storage_reader=Reader(folder / "own"))
    assert all("per-rank state of 2 ranks" in str(errors[rank]) for rank in range(3))
    dcp.load(state := {"shared": 0}, storage_reader=Reader(folder / "own"))
    assert state == {"shared": 1}


def subgroup_must_be_named(folder):
    group, path, state = dist.new_group([0, 2]), folder / "subgroup", {"x": table()}
    if dist.get_rank() != 1:
        errors = failures(dcp.save, state, storage_writer=Writer(path, step=0), process_group=group)
        assert "as group=" in str(errors[0])
        saved = dcp.save(
            state, storage_writer=Writer(path, step=0, group=group), process_group=group
        )
        assert saved.storage_data.ranks == 2


SCENARIOS = {
    2: [
        save_every_way,
        per_rank_entries_go_to_their_ranks,
        one_rank_works_alone,
        one_ranks_error_fails_all,
    ],
    3: [
        reader_reshards_every_save,
        store_reshards_the_writers_save,
        per_rank_entries_are_refused_on_other_ranks,
        subgroup_must_be_named,
    ],
}


@pytest.fixture(scope="module")
def launched(torchrun, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dcp")
    ended = {ranks: torchrun(ranks, __file__, folder, status=None, timeout=240) for ranks in (2, 3)}
    return folder, ended


@pytest.mark.parametrize(
    ("ranks", "name"), [(ranks, run.__name__) for ranks in SCENARIOS for run in SCENARIOS[ranks]]
)
def test_scenario(launched, ranks, name):
    folder, ended = launched
    assert len(list(folder.glob(f"{name}.passed.*"))) == ranks, ended[ranks].stderr


def test_ranks_exit_cleanly(launched):
    assert [ended.stderr for ended in launched[1].values() if ended.returncode] == []


if __name__ == "__main__":
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    dist.init_process_group("gloo")
    for scenario in SCENARIOS[dist.get_world_size()]:
        scenario(Path(sys.argv[1]))
        Path(sys.argv[1], f"{scenario.__name__}.passed.{dist.get_rank()}").touch()
        dist.barrier()
    dist.destroy_process_group()

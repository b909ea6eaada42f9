"""Cold loads into another layout, beside DCP on the same change.

Three ranks save a GPT-2-shaped Adam state, split by rows. Other numbers of ranks then load it split
by rows (outer), by columns (inner), or as ZeRO buffers (flat).

Example: PYTHONPATH=build/python python bench/reshard.py --ways 2 8
"""

import argparse
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from statistics import median

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support import measure, report
from support.workloads import Workload, gpt_shapes
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

import stepvault
from stepvault._native import lib
from stepvault._splits import Splits
from stepvault.layout import Flat, Grid, Split

SAVING_RANKS = 3
GROUPS = {"model": torch.bfloat16} | dict.fromkeys(["master", "exp_avg", "exp_avg_sq"], torch.float)
# The most bytes that a split may read for each one that it needs.
READ_TARGETS = {"outer": 1.25, "flat": 1.25, "inner": 2}
MEMORY_TARGET_MIB = 256


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--splits", nargs="+", choices=READ_TARGETS, default=list(READ_TARGETS))
    add("--ways", nargs="+", type=int, default=[2, 4, 8], help="numbers of loading ranks")
    add("--rounds", type=int, default=5)
    add("--scale", type=float, default=1, help="multiplies the state's size")
    add("--dir", type=Path, default=".", help="where to write checkpoints")
    return parser.parse_args()


def make_state(split, scale):
    shapes, ranks = gpt_shapes(scale), dist.get_world_size()
    if split == "flat":
        flat = Flat({name: (shape, "") for name, shape in shapes.items()}, Grid(dp=ranks))
        return {key: flat.holding(torch.ones(flat.size, dtype=t)) for key, t in GROUPS.items()}
    grid, rule = Grid(tp=ranks), f"tp({0 if split == 'outer' else -1}, ceil)"
    return {
        f"{key}.{name}": Split(
            torch.ones(grid.local_shape(shape, rule), dtype=t), rule, grid, shape
        )
        for key, t in GROUPS.items()
        for name, shape in shapes.items()
    }


class BoxPlanner(dcp.DefaultLoadPlanner):
    """Asks DCP for the same boxes. DTensors would cost it more, and cannot be flat."""

    def __init__(self, state):
        super().__init__()
        self.boxes, splits = {}, Splits()
        for name, entry in state.items():
            memory = entry.register(name, splits)
            for part, box in splits.locals[name].boxes(memory):
                chunk = dcp.ChunkStorageMetadata(torch.Size(part.offset), box.shape)
                self.boxes.setdefault(name + part.whole.suffix, []).append((chunk, box))

    def create_local_plan(self):
        items = []
        for name, boxes in self.boxes.items():
            stored = self.metadata.state_dict_metadata[name]
            items += create_read_items_for_chunk_list(name, stored, [chunk for chunk, _ in boxes])
        return dcp.LoadPlan(items)

    def lookup_tensor(self, index):
        return self.boxes[index.fqn][index.index][1]


def memory_mib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def total(number):
    value = torch.tensor(number)
    dist.all_reduce(value)
    return int(value)


def cold(folder, state, load):
    """The seconds and extra memory of a load, and a checksum of what it loaded."""
    for entry in state.values():
        entry.tensor.fill_(1)
    measure.settle()
    measure.evict(folder)
    before = memory_mib("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    measure.barrier()
    seconds = measure.slowest(measure.stopwatch(load))
    memory = measure.slowest(memory_mib("VmHWM") - before)
    sums = [entry.tensor.view(torch.int16).sum(dtype=torch.int16) for entry in state.values()]
    return seconds, memory, list(map(int, sums))


def run_round(scratch, state, planner):
    figures, checksums = {}, []
    for name in ("changed", "same"):
        with stepvault.Store(scratch / name) as store:
            seconds, memory, checksum = cold(scratch / name, state, lambda s=store: s.load(state))
            read = total(lib.sv_store_counters(store._session.handle).read_bytes)
            # Together the ranks need each stored byte once.
            figures[name] = seconds, memory, read / store.history()[0].stored_bytes
        checksums.append(checksum)
    folder = scratch / "dcp"
    *figures["dcp"], checksum = cold(
        folder, state, lambda: dcp.load({}, checkpoint_id=folder, planner=planner)
    )
    if any(other != checksum for other in checksums):
        raise RuntimeError("Stepvault and DCP loaded different values")
    return figures


def save(arguments, scratch):
    workload = Workload("gpt", arguments.scale)
    with stepvault.Store(scratch / "changed") as store:
        store.save(0, workload.tensors)
    dcp.save(workload.tensors, checkpoint_id=scratch / "dcp")
    return workload.bytes


def load(arguments, scratch):
    results = {}
    for split in arguments.splits:
        state = make_state(split, arguments.scale)
        with stepvault.Store(scratch / "changed") as store:
            store.load(state)
        with stepvault.Store(scratch / "same") as store:
            store.save(0, state)
        planner = BoxPlanner(state)
        results[split] = [run_round(scratch, state, planner) for _ in range(arguments.rounds)]
        if dist.get_rank() == 0:
            shutil.rmtree(scratch / "same")
        measure.barrier()
    return results


def run_rank(rank, ranks, job, arguments, scratch):
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting = (scratch / f"meeting-{job.__name__}-{ranks}").as_uri()
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=ranks)
    result = job(arguments, scratch)
    if rank == 0:
        (scratch / "result.json").write_text(json.dumps(result))
    dist.destroy_process_group()


def run(ranks, job, arguments, scratch):
    context = {"nprocs": ranks, "start_method": "fork"}  # spares each rank the imports
    torch.multiprocessing.start_processes(run_rank, (ranks, job, arguments, scratch), **context)
    return json.loads((scratch / "result.json").read_text())


def judged(text, met):
    return text if met else f"{text} MISSED"


def row(split, ways, rounds):
    """Ratios are taken within a round, because a disk's speed drifts."""
    times = [[figures[name][0] for figures in rounds] for name in ("changed", "same", "dcp")]
    faster = [figures["dcp"][0] / figures["changed"][0] for figures in rounds]
    share = [figures["same"][0] / figures["changed"][0] for figures in rounds]
    memory, theirs = (max(figures[name][1] for figures in rounds) for name in ("changed", "dcp"))
    read = max(figures["changed"][2] for figures in rounds)
    return [
        f"{split}, {ways} ways",
        *map(report.milliseconds, times),
        judged(report.spread(faster, 2), median(faster) >= 2),
        judged(report.spread(share, 2), median(share) >= 0.8),
        judged(f"{read:.2f}", read <= READ_TARGETS[split]),
        judged(f"{memory:.0f} (DCP {theirs:.0f})", memory <= MEMORY_TARGET_MIB),
    ]


def main():
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(
        prefix="stepvault-bench-", dir=arguments.dir.resolve()
    ) as path:
        size = run(SAVING_RANKS, save, arguments, Path(path))
        rows = [
            row(split, ways, rounds)
            for ways in arguments.ways
            for split, rounds in run(ways, load, arguments, Path(path)).items()
        ]
    heading = [
        "split",
        "ms: median (least to most)",
        "same layout, ms",
        "DCP, ms",
        "times faster than DCP (2)",
        "share of same-layout speed (0.8)",
        "read / needed (1.25; inner 2)",
        f"MiB a rank beyond its shards ({MEMORY_TARGET_MIB})",
    ]
    print(f"### Resharding loads of {size / 1e9:.3g} GB, with targets in brackets\n")
    print(report.table(heading, rows))


if __name__ == "__main__":
    main()

"""Loads of a state that every rank holds whole: shared between ranks, and read by each rank alone.

torchrun --standalone --nproc-per-node 4 bench/replicas.py
"""

import argparse
import shutil
from collections import defaultdict
from pathlib import Path

import torch
import torch.distributed as dist
from support.measure import barrier, slowest, stopwatch
from support.report import milliseconds, table
from support.workloads import weights

import stepvault
from stepvault._native import lib


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, default="replicas-bench", help="made and removed")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        options.folder.mkdir()
    torch.manual_seed(0)
    state = {f"w{i}": weights((1024, 1024)) for i in range(max(1, options.megabytes // 4))}
    with stepvault.Store(options.folder) as store:
        stored_bytes = store.save(0, state).stored_bytes
    times, shares = defaultdict(list), {}
    for _ in range(options.rounds):
        for name in ("shared", "alone"):
            # A job restores once, so no buffer is left from an earlier load.
            with stepvault.Store(options.folder, read_alone=name == "alone") as store:
                store._session._group.connect()
                barrier()
                times[name].append(slowest(stopwatch(store.load, state)))
                read = torch.tensor(lib.sv_store_counters(store._session.handle).read_bytes)
            dist.all_reduce(read)
            shares[name] = int(read) / stored_bytes
    rows = [[name, milliseconds(times[name]), f"{shares[name]:.2f}"] for name in times]
    if dist.get_rank() == 0:
        print(table(["load", "ms: median (least to most)", "bytes read over bytes stored"], rows))
        shutil.rmtree(options.folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

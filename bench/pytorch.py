"""Stepvault beside the usual ways to checkpoint from PyTorch.

Example: PYTHONPATH=build/python python bench/pytorch.py --workloads gpt --cases save load
torchsnapshot and torch-checkpointing take part if installed: see requirements.txt.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from support import measure, report
from support.contenders import CONTENDERS
from support.workloads import TITLES, Passes, Workload

CASES = ["save", "load", "stall", "lost", "lora"]


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--cases", nargs="*", choices=CASES, default=CASES, help="none reports --results alone")
    add("--workloads", nargs="+", choices=TITLES, default=list(TITLES))
    add("--ranks", nargs="+", type=int, default=[1, 2])
    add("--rounds", type=int, default=5)
    add("--scale", type=float, default=1, help="multiplies each workload's size")
    add("--only", nargs="+", default=[""], metavar="REGEX", help="contenders whose name matches")
    add("--step-seconds", type=float, default=0.25, help="of a training step, for the case 'lost'")
    add("--dir", type=Path, default=".", help="where to write checkpoints")
    add("--results", type=Path, help="a JSON file to add to; the report covers all of it")
    add("--chart", type=Path, help="an SVG file to write")
    return parser.parse_args()


def run_round(arguments, folder, workload, passes):
    for name, (make, supported) in CONTENDERS.items():
        cases = set(arguments.cases) & set(supported.split())
        if not any(re.search(pattern, name) for pattern in arguments.only):
            continue
        if cases & {"save", "load"}:
            for figure, seconds in measure.blocking(make, folder, workload, cases):
                yield figure, name, seconds
        if cases & {"stall", "lost"}:
            for figure, seconds in measure.background(make, folder, workload, cases, passes):
                yield figure, name, seconds


def run_rank(rank, ranks, name, arguments, scratch):
    warnings.filterwarnings("ignore", "torch.distributed is disabled|TypedStorage")
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        meeting = (scratch / "meeting").as_uri()
        dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=ranks)
    folder = scratch / "checkpoints"
    folder.mkdir(exist_ok=True)
    passes = Passes(arguments.step_seconds)
    workload = Workload(name, arguments.scale)
    title = (
        f"{TITLES[name]}: {workload.bytes / 1e9:.3g} GB, {len(workload.tensors):,} "
        f"tensor{'s' * (len(workload.tensors) > 1)}, {ranks} rank{'s' * (ranks > 1)}"
    )
    figures = {}
    for number in range(1, arguments.rounds + 1):
        if rank == 0:
            print(f"{title}: round {number}", file=sys.stderr)
        for figure, contender, seconds in run_round(arguments, folder, workload, passes):
            figures.setdefault(figure, {}).setdefault(contender, []).append(seconds)
    if rank == 0:
        (scratch / "figures.json").write_text(json.dumps([title, figures]))
    if ranks > 1:
        dist.destroy_process_group()


def scratch_folder(arguments):
    return tempfile.TemporaryDirectory(prefix="stepvault-bench-", dir=arguments.dir.resolve())


def measure_all(arguments, results):
    """Adds to `results`, and yields after each part."""
    for name in arguments.workloads if set(arguments.cases) - {"lora"} else []:
        for ranks in arguments.ranks:
            with scratch_folder(arguments) as scratch:
                torch.multiprocessing.spawn(
                    run_rank, (ranks, name, arguments, Path(scratch)), nprocs=ranks
                )
                title, figures = json.loads(Path(scratch, "figures.json").read_text())
            results["times"].setdefault(title, {}).update(figures)
            yield
    if "lora" in arguments.cases:
        from support import lora

        with scratch_folder(arguments) as scratch:
            results["lora"] = lora.measure(Path(scratch), arguments.scale)
        yield


def main():
    arguments = parse_arguments()
    results = {"times": {}}
    if arguments.results and arguments.results.exists():
        results = json.loads(arguments.results.read_text())
    for _ in measure_all(arguments, results):
        if arguments.results:
            arguments.results.write_text(json.dumps(results, indent=1))
    print(report.markdown(results))
    if arguments.chart:
        report.chart(results, arguments.chart)


if __name__ == "__main__":
    main()

"""Saves and loads through S3, beside DCP and beside what the server takes from plain curl.

Example: PYTHONPATH=build/python python bench/s3.py
It starts SeaweedFS on loopback, as the tests do. DCP takes part if s3fs is installed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch.distributed.checkpoint as dcp
from support.measure import settle, stopwatch
from support.report import spread, table
from support.workloads import Workload

import stepvault

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests" / "s3"))
import seaweed  # noqa: E402

OURS = "Stepvault"
OBJECT_BYTES = 32 << 20


class Stepvault:
    def __init__(self, server, workload):
        self.store = stepvault.Store(f"s3://{seaweed.BUCKET}/stepvault")
        self.tensors = workload.tensors

    def save(self, step):
        self.store.save(step, self.tensors)

    def load(self, step):
        self.store.load(self.tensors, ref=str(step))


class Dcp:
    def __init__(self, server, workload, threads):
        from torch.distributed.checkpoint import _fsspec_filesystem

        self.fsspec, self.tensors, self.threads = _fsspec_filesystem, workload.tensors, threads

    def path(self, step):
        return f"s3://{seaweed.BUCKET}/dcp-{self.threads}/{step}"

    def save(self, step):
        writer = self.fsspec.FsspecWriter(
            self.path(step), thread_count=self.threads, sync_files=False
        )
        dcp.save(self.tensors, storage_writer=writer)

    def load(self, step):
        dcp.load(self.tensors, storage_reader=self.fsspec.FsspecReader(self.path(step)))


class Curl:
    """As many bytes as the state has, from one cached file and to nowhere, on 8 connections."""

    def __init__(self, server, workload, folder):
        self.source = folder / "object"
        self.source.write_bytes(os.urandom(OBJECT_BYTES))
        self.count = max(1, round(workload.bytes / OBJECT_BYTES))
        self.base = f"{server.endpoint}/{seaweed.BUCKET}/curl"

    def run(self, step, *option):
        command = [
            *("curl", "--disable", "--fail", "--no-progress-meter"),
            *("--parallel", "--parallel-immediate", "--parallel-max", "8"),
            *(
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
                "--user",
                f"{seaweed.KEY_ID}:{seaweed.SECRET}",
            ),
            *("--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"),
        ]
        for index in range(self.count):
            command += [*option, f"{self.base}/{step}/{index}"]
        subprocess.run(command, check=True)

    def save(self, step):
        self.run(step, "--upload-file", self.source)

    def load(self, step):
        self.run(step, "--output", os.devnull)


def measure(contenders, workload, rounds):
    """Seconds by contender and action. A first round, not counted, warms everything up."""
    seconds = {name: {"save": [], "load": []} for name in contenders}
    for step in range(rounds + 1):
        workload.step()
        saved = workload.fingerprint()
        for name, contender in contenders.items():
            settle()
            save = stopwatch(contender.save, step)
            if not isinstance(contender, Curl):
                workload.erase()
            settle()
            load = stopwatch(contender.load, step)
            if workload.fingerprint() != saved:
                raise RuntimeError(f"{name} loaded something else")
            if step > 0:
                seconds[name]["save"].append(save)
                seconds[name]["load"].append(load)
    return seconds


def rows(seconds, sizes):
    for name, actions in seconds.items():
        row = [name]
        for action, times in actions.items():
            rates = [sizes[name] / time / 1e6 for time in times]
            ours = [sizes[OURS] / time / 1e6 for time in seconds[OURS][action]]
            ratios = [own / rate for own, rate in zip(ours, rates, strict=True)]
            row += [spread(rates, 0), "" if name == OURS else spread(ratios, 2)]
        yield row


def compare(server, folder, arguments):
    variables = seaweed.environment(server.endpoint)
    os.environ.clear()
    os.environ.update(variables)
    workload = Workload("gpt", arguments.scale)
    curl = Curl(server, workload, folder)
    contenders = {OURS: Stepvault(server, workload), "curl": curl}
    for threads in arguments.dcp_threads if find_spec("s3fs") else []:
        contenders[f"DCP through s3fs, {threads} threads"] = Dcp(server, workload, threads)
    seconds = measure(contenders, workload, arguments.rounds)
    contenders[OURS].store.close()
    sizes = dict.fromkeys(contenders, workload.bytes) | {"curl": curl.count * OBJECT_BYTES}
    print(f"GPT-2 state: {workload.bytes / 1e9:.3g} GB. Medians (least to most).\n")
    heading = ["", "save, MB/s", "ours is faster by", "load, MB/s", "ours is faster by"]
    print(table(heading, list(rows(seconds, sizes))))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the state's size")
    parser.add_argument("--dcp-threads", type=int, nargs="*", default=[4])
    parser.add_argument("--dir", type=Path, default=".", help="where the server keeps its data")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "torch.distributed is disabled|TypedStorage")
    weed = seaweed.find_weed(ROOT / "build" / "seaweedfs")
    if weed is None:
        sys.exit("Install micromamba, or set STEPVAULT_WEED to SeaweedFS's program.")
    folder = Path(tempfile.mkdtemp(prefix="stepvault-bench-", dir=arguments.dir.resolve()))
    with seaweed.serve(weed, folder) as server:
        compare(server, folder, arguments)


if __name__ == "__main__":
    main()

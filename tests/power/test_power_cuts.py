"""Cuts the power of a real file system while checkpoints are saved and collected on it.

$STEPVAULT_POWER_CUTS sets the number of cuts for each file system.
"""

import contextlib
import hashlib
import json
import os
import random
import threading
import time

import numpy as np
import pytest
from loop_disk import LoopDisk, UnavailableError
from safetensors.numpy import save_file

CUTS = int(os.environ.get("STEPVAULT_POWER_CUTS", "5"))
KEEP = 3


@pytest.fixture(params=["ext4", "xfs"])
def disk(request, tmp_path):
    with contextlib.ExitStack() as stack:
        try:
            mounted = stack.enter_context(LoopDisk(request.param, tmp_path))
        except UnavailableError as reason:
            pytest.skip(f"no power cuts on {request.param}: {reason}")
        yield mounted


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Files to import in turn, with their digests. They share one tensor."""
    generator = np.random.default_rng(0)
    frozen = generator.standard_normal(100_000, dtype=np.float32)
    made = []
    for index in range(KEEP + 2):
        tensors = {"frozen": frozen, "weight": generator.standard_normal(800_000, dtype=np.float32)}
        path = tmp_path_factory.mktemp("source") / f"{index}.safetensors"
        save_file(tensors, path)
        made.append(
            (path, {k: hashlib.sha256(v.tobytes()).hexdigest() for k, v in tensors.items()})
        )
    return made


class Job:
    def __init__(self, run_stepvault, store, sources):
        self.stepvault, self.store, self.sources = run_stepvault, store, sources
        self.acknowledged = 0

    def save(self, status=0):
        step = self.acknowledged + 1
        source, _ = self.sources[step % len(self.sources)]
        saved = self.stepvault("import", source, self.store, "--step", step, status=status)
        self.acknowledged += saved.returncode == 0
        return saved.returncode == 0

    def run_until_it_fails(self, power_is_off):
        while not power_is_off.is_set():
            if not self.save(status=None):
                return
            if self.acknowledged % 3 == 0:
                self.stepvault("gc", self.store, "--keep-last", KEEP, "--grace", "0s", status=None)

    def report(self, command, *arguments):
        done = self.stepvault(command, self.store, *arguments, "--json")
        assert done.stderr == ""
        return json.loads(done.stdout)

    def check(self):
        steps = [item["step"] for item in self.report("log")]
        assert steps[0] in (self.acknowledged, self.acknowledged + 1)
        assert steps[:KEEP] == list(range(steps[0], 0, -1))[:KEEP]
        for step in steps:
            assert self.report("digest", step) == self.sources[step % len(self.sources)][1]
        self.stepvault("verify", self.store)
        self.acknowledged = steps[0]


def test_no_acknowledged_checkpoint_is_lost(disk, sources, run_stepvault):
    job = Job(run_stepvault, disk.path / "runs" / "job", sources)
    delays = random.Random(disk.kind)
    started = time.monotonic()
    job.save()
    save_s = time.monotonic() - started
    lost_count = 0
    for cut in range(CUTS):
        power_is_off = threading.Event()
        worker = threading.Thread(target=job.run_until_it_fails, args=[power_is_off])
        worker.start()
        unsynced = disk.path / f"unsynced-{cut}"
        try:
            time.sleep(delays.uniform(0, 4 * save_s))
            unsynced.write_text("data")
            disk.cut_power()
        finally:
            power_is_off.set()
            worker.join()
        disk.restart()
        lost_count += not unsynced.exists() or unsynced.read_text() != "data"
        job.check()
        job.save()
    print(f"{disk.kind}: {CUTS} cuts, {job.acknowledged} saves, {lost_count} unsynced files lost")
    assert lost_count > 0, "the cuts lost no unsynced data, so they prove nothing"


def test_only_the_image_can_be_cut(disk, tmp_path):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    with pytest.raises(RuntimeError, match="is not the mount of"):
        disk.check_holds(descriptor)
    os.close(descriptor)

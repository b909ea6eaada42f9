"""The watch and the detector in PyTorch loops."""

import json
import math
import os
import signal
import sys

import pytest
import torch

import stepvault


def test_the_detector_travels_with_the_checkpoint(tmp_path):
    store, detector = stepvault.Store(tmp_path), stepvault.Detector(patience=10)
    for step in range(1, 101):
        assert not detector.observe(step, torch.tensor(2 + math.sin(step) / 50)).skip
    store.save(100, {"detector": detector})
    resumed, unlearnt = stepvault.Detector(patience=10), stepvault.Detector(patience=10)
    store.resume({"detector": resumed})
    for step in range(101, 131):
        finding = resumed.observe(step, 4)
        assert finding == detector.observe(step, 4)
        assert not unlearnt.observe(step, 4).divergence
    assert (finding.divergence, finding.onset) == ("spike", 101)


def test_a_watch_hears_signals_and_raises_on_divergence(tmp_path):
    with stepvault.Watch(tmp_path, save_every=2) as watch:
        loss = torch.ones((), requires_grad=True) * 2
        assert [watch.step(step, loss, 1)[:3] for step in (1, 2)] == [(1, 0, 0), (1, 1, 0)]
        os.kill(os.getpid(), signal.SIGTERM)
        assert watch.step(3, loss, math.inf)[:3] == (False, True, True)
        with pytest.raises(stepvault.DivergedError, match="since step 3") as caught:
            for step in range(4, 20):
                watch.step(step, math.nan)
    assert caught.value.finding.divergence == "non-finite"
    with pytest.raises(stepvault.InvalidError, match="closed"):
        watch.step(20, 1)
    with pytest.raises(stepvault.InvalidError, match="above 0"):
        stepvault.Watch(tmp_path, patience=0)


def test_the_example_recovers_under_torchrun(run_stepvault, checkout, tmp_path):
    store, log = tmp_path / "run", tmp_path / "log"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    job = [checkout / "examples/supervised.py", store, "--steps", 300, "--log-file", log]
    done = run_stepvault("run", store, "--", *launcher, *job, "--corrupt-at", 170, timeout=240)
    assert "going back to step 150" in done.stderr
    assert "Restarts: 0, rewinds: 1" in done.stderr
    losses = [json.loads(line)["loss"] for line in log.read_text().splitlines()]
    assert max(losses) > 100 * losses[0] > 100 * max(losses[-100:])

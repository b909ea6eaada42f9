"""gc and copy, as an operator runs them."""

import subprocess
import time

import pytest
import torch
from cli_support import digests, flip, snapshot, weights
from safetensors.torch import save_file


@pytest.fixture
def add(sv, tmp_path):
    """add(store, step) imports a state in which only the bias is the same at every step."""

    def add_step(store, step):
        tensors = weights(step) | {"layers.0.bias": weights()["layers.0.bias"]}
        save_file(tensors, tmp_path / "step.safetensors")
        sv("import", tmp_path / "step.safetensors", store, "--step", step)
        return tensors

    return add_step


def steps(items):
    return [item["step"] for item in items]


def size_of(folder):
    return sum(map(len, snapshot(folder).values()))


def test_gc_does_what_its_dry_run_said(sv, report, add, store):
    for step in range(1, 6):
        last = add(store, step)
    before = snapshot(store)
    rules = ["--keep-last", 1, "--keep-every", 7, "--keep-within", "0.001 S"]
    assert "Would remove 4 checkpoints" in sv("gc", store, *rules, "--dry-run").stdout
    planned = report("gc", store, "--keep-last", 2, "--dry-run")
    assert snapshot(store) == before
    done = report("gc", store, "--keep-last", 2)
    assert done == planned | {"dry_run": False}
    assert (steps(done["removed"]), done["compacted_packs"]) == ([3, 2, 1, 0], 1)
    assert [item["because"] for item in done["kept"]] == ["latest", "last"]
    assert abs(sum(map(len, before.values())) - size_of(store) - done["freed_bytes"]) < 4000
    assert steps(report("log", store, "--all")) == [5, 4]
    assert report("digest", store) == digests(last)
    sv("verify", store)


def test_automatic_retention(sv, report, add, tmp_path):
    store = tmp_path / "new"
    assert "After each save: --keep-last 2" in sv("gc", store, "--keep-last", 2, "--auto").stdout
    for step in (500, 600, 700, 100):
        add(store, step)
    assert steps(report("log", store)) == [100, 700]
    assert report("gc", store)["automatic"]["keep_last"] == 2
    assert report("gc", store, "--no-auto")["automatic"] is None
    add(store, 101)
    assert steps(report("log", store)) == [101, 100, 700]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--keep-last 0", 2, "at least 1"),
        ("--keep-best 2", 2, "--lowest METRIC"),
        ("--lowest a --highest b", 2, "one of"),
        ("--keep-within 7", 2, "duration"),
        ("--keep-within 3M", 2, "duration"),
        ("--grace nan", 2, "duration"),
        ("--auto", 2, "needs a rule"),
        ("--lowest lost --auto", 1, 'no checkpoint has a metric "lost"'),
    ],
)
def test_bad_rules_change_nothing(sv, store, options, status, words):
    before = snapshot(store)
    assert words in sv("gc", store, *options.split(), status=status).stderr
    assert snapshot(store) == before


def test_copy(sv, report, add, store, tmp_path):
    last, there = add(store, 1), tmp_path / "there"
    sv("copy", store, there, "--ref", 9, status=1)
    planned = report("copy", store, there, "--dry-run")
    assert not there.exists()
    assert report("copy", store, there) == planned | {"dry_run": False}
    assert report("log", there) == report("log", store)
    assert report("digest", there) == digests(last)
    assert "Copied 0 checkpoints" in sv("copy", store, there).stdout
    flip(max(there.glob("packs/*.pack"), key=lambda pack: pack.stat().st_size), 100_000)
    assert "hash mismatch" in sv("copy", there, tmp_path / "third", status=3).stderr


def test_a_killed_copy_goes_on(sv, report, program, store, tmp_path):
    for step in (1, 2, 3):
        tensors = {"big": torch.randn(10_000_000)}
        save_file(tensors, tmp_path / "big.safetensors")
        sv("import", tmp_path / "big.safetensors", store, "--step", step)
    there = tmp_path / "there"
    whole = report("copy", store, there, "--dry-run")["moved_bytes"]
    with subprocess.Popen([program, "copy", store, there], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(there.glob("packs/*.moved")):
            time.sleep(0.001)
        process.kill()
    assert report("copy", store, there)["moved_bytes"] < whole
    sv("gc", there, "--grace", 0)
    assert report("log", there) == report("log", store)
    assert report("digest", there) == digests(tensors)
    assert len(list(there.glob("packs/*.pack"))) == 4

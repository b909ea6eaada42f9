"""Retention, gc and copy from Python."""

import math
from datetime import timedelta

import pytest
import torch

import stepvault
from stepvault import Retention


def state_at(step):
    generator = torch.Generator().manual_seed(step)
    return {"frozen": torch.arange(999.0), "w": torch.randn(50_000, generator=generator)}


def steps(checkpoints):
    return [checkpoint.step for checkpoint in checkpoints]


def test_rules_apply_after_every_background_save(store):
    rules = Retention(keep_last=2, keep_every=5, keep_best=1, metric="accuracy", mode="max")
    assert store.get_retention() is None
    store.set_retention(rules)
    for step, accuracy in enumerate([0.1, 0.9, math.nan, 0.5, 0.2, 0.3, 0.4, 0.6], 1):
        store.save_async(step, state_at(step), metrics={"accuracy": accuracy})
    assert steps(store.history(all=True)) == [8, 7, 5, 2]
    assert stepvault.Store(store.location).get_retention() == rules
    torch.testing.assert_close(store.read(2), state_at(2), rtol=0, atol=0)


def test_a_failure_of_retention_is_only_a_warning(store):
    store.set_retention(Retention(keep_best=1, metric="los", mode="min"))
    with pytest.warns(stepvault.StoreWarning, match='no checkpoint has a metric "los"'):
        store.save(1, state_at(1), metrics={"loss": 1})
    store.save(2, state_at(2), metrics={"loss": 2})
    assert steps(store.history()) == [2, 1]


def test_gc_and_copy(store, tmp_path):
    saved = [store.save(step, state_at(step)) for step in range(3)]
    assert store.gc(Retention(keep_within=timedelta(days=1))).removed == []
    assert store.copy_to(tmp_path / "archive", saved[0]).copied == 1
    assert store.gc(Retention(keep_last=1), dry_run=True).removed == saved[1::-1]
    done = store.gc(Retention(keep_last=1), grace=timedelta(0))
    assert (done.kept_because, done.compacted_packs) == ({saved[2].id: "latest"}, 1)
    assert store.copy_to(tmp_path / "archive").is_latest
    with stepvault.Store(tmp_path / "archive") as archive:
        assert archive.history() == [saved[2], saved[0]]
        torch.testing.assert_close(archive.read(), state_at(2), rtol=0, atol=0)


@pytest.mark.parametrize(
    "rules",
    [
        {"keep_last": 0},
        {"keep_every": 1.5},
        {"keep_best": 1, "metric": "loss"},
        {"metric": "loss", "mode": "min"},
        {"keep_within": 3600},
        {"keep_within": timedelta(0)},
    ],
)
def test_bad_rules(rules):
    with pytest.raises(stepvault.InvalidError, match="keep_"):
        Retention(**rules)

"""Resets take effect in the trainer."""

import shutil

import pytest
from training import column


@pytest.fixture(scope="module")
def original(trainer, tmp_path_factory):
    store = tmp_path_factory.mktemp("reset") / "run"
    trainer.train(store, 6, "--save-every", 3, layout=(2, 2, 1))
    return store


@pytest.fixture
def store(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.mark.parametrize(
    "options",
    [
        "--optimizer",
        "--zero moment2 --only *.h.1.*",
        "--from 3 --only *.h.2.* --only *wte*",
        "--reinit auto --only *.h.3.*",
        "--masters",
    ],
)
def test_a_step_at_lr_0_leaves_the_weights_unchanged(trainer, store, options):
    original = trainer.digest(store)
    trainer.stepvault("reset", store, *options.split())
    before = trainer.digest(store)
    assert before != original
    trainer.train(store, 7, "--lr", 0)
    after = trainer.digest(store)
    weights = [name for name in before if not name.startswith("optim.moment")]
    assert [after[name] for name in weights] == [before[name] for name in weights]


def test_grafting_everything_restores_the_older_tensors(trainer, store):
    trainer.stepvault("reset", store, "--from", 3)
    assert trainer.digest(store) == trainer.digest(store, 3)


def test_the_schedule_starts_again(trainer, original, store):
    trainer.stepvault("reset", store, "--schedule")
    trainer.train(store, 9)
    assert column(store, "lr") == column(original, "lr")[:3]


def test_a_new_seed_changes_the_data_and_an_undo_restores_it(trainer, store):
    def next_loss():
        trainer.train(store, 7)
        return column(store, "loss")[-1]

    plain = next_loss()
    trainer.stepvault("reset", store, "--ref", 6, "--rng", "--seed", 99)
    assert next_loss() != plain
    trainer.stepvault("rewind", store, "--undo")
    trainer.stepvault("rewind", store, 6)
    assert next_loss() == plain

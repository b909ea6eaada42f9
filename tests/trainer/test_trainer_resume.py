"""Stopping, crashing and going on."""

import os
import shutil
import signal

import pytest
from training import TEXT, column, log_of

STEPS = 24
DP2 = (2, 1, 1)


@pytest.fixture(scope="module")
def undisturbed(trainer, tmp_path_factory):
    store = tmp_path_factory.mktemp("undisturbed") / "store"
    trainer.train(store, STEPS, "--save-every", 10, layout=DP2)
    return store


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def copy(undisturbed, store):
    return shutil.copytree(undisturbed, store)


def read_until(launcher, text):
    assert any(text in line for line in launcher.stdout), f"the job never said {text!r}"


def test_it_learns_logs_and_saves(trainer, undisturbed):
    log = log_of(undisturbed)
    assert [list(line) for line in log] == [["step", "loss", "grad_norm", "lr"]] * STEPS
    assert log[0]["loss"] > 5.3 and log[-1]["loss"] < 4
    history = trainer.history(undisturbed)
    assert [entry["step"] for entry in history] == [24, 20, 10]
    assert history[0]["metrics"] == {key: log[-1][key] for key in ("loss", "grad_norm")}


def test_ranks_killed_while_saving_leave_no_trace(trainer, store, tmp_path):
    """Every step saves, so that a save is nearly always under way."""
    saved = 0
    for victim in (1, 0, 1):
        with trainer.started(store, 1000, "--save-every", 1, layout=DP2) as (launcher, pid_of):
            read_until(launcher, f"step {saved + 5}: saving")
            os.kill(pid_of(victim), signal.SIGKILL)
            assert launcher.wait(60) != 0
        saved = trainer.history(store)[0]["step"]
    assert f"resumed step {saved} " in trainer.train(store, saved + 5, layout=DP2).stdout
    undisturbed = tmp_path / "undisturbed"
    trainer.train(undisturbed, saved + 5, layout=DP2)
    assert trainer.digest(store) == trainer.digest(undisturbed)
    assert log_of(store) == log_of(undisturbed)
    trainer.stepvault("verify", store)


def test_a_frozen_rank_ends_the_job(trainer, store):
    with trainer.started(store, 10000, "--timeout", 2, layout=DP2) as (launcher, pid_of):
        read_until(launcher, "step 1: loss")
        os.kill(pid_of(1), signal.SIGSTOP)
        read_until(launcher, "died or froze: no answer in 2 s")
        assert launcher.wait(60) != 0


def test_a_resumed_run_keeps_its_model_and_recipe(trainer, tmp_path):
    options = ["--width", 24, "--heads", 3, "--layers", 1, "--context", 8, "--seed", 7]
    options += ["--batch", 5, "--lr", 0.01, "--warmup", 2, "--decay-steps", 4, "--beta2", 0.8]
    trainer.train(tmp_path / "whole", 8, *options)
    trainer.train(tmp_path / "parts", 3, *options)
    trainer.train(tmp_path / "parts", 8)
    assert trainer.digest(tmp_path / "parts") == trainer.digest(tmp_path / "whole")
    rates = [0.005, 0.01, 0.01, 0.00868198, 0.0055, 0.00231802, 0.001, 0.001]
    assert column(tmp_path / "parts", "lr") == pytest.approx(rates)


def test_the_seed_matters(trainer, tmp_path):
    for seed in (1, 2):
        trainer.train(tmp_path / str(seed), 0, "--seed", seed)
    name = "transformer.wte.weight"
    assert trainer.digest(tmp_path / "1")[name] != trainer.digest(tmp_path / "2")[name]


def test_a_finished_run_saves_nothing_more(trainer, copy):
    assert "nothing to train" in trainer.train(copy, STEPS).stdout
    assert len(trainer.history(copy)) == 3


def test_the_command_line_wins_and_says_so(trainer, copy):
    done = trainer.train(copy, STEPS + 1, "--lr", 0, "--beta1", 0.9)
    assert "--lr: the command line's 0 wins over the checkpoint's 0.002" in done.stdout
    assert "beta1" not in done.stdout
    before, after = trainer.digest(copy, "latest~1"), trainer.digest(copy)
    assert {name.split(".")[1] for name in after if after[name] != before[name]} == {
        "moment1",
        "moment2",
    }


def test_another_model_is_refused(trainer, copy):
    done = trainer.train(copy, 30, "--width", 128, layout=DP2, status=2)
    assert done.stderr.count("--width is 128, but the checkpoint has 64") == 1


def test_other_data_needs_consent(trainer, copy, tmp_path):
    data = tmp_path / "edited.txt"
    data.write_bytes(TEXT.read_bytes().replace(b"a", b"b", 1))
    assert "--new-data" in trainer.train(copy, 25, data=data, status=2).stderr
    assert "wins over" in trainer.train(copy, 25, "--new-data", data=data).stdout
    trainer.train(copy, 26, data=data)


def damage(packs):
    assert packs
    for pack in packs:
        os.truncate(pack, pack.stat().st_size // 2)


def test_damage_is_passed_over_loudly_and_never_means_a_fresh_start(trainer, copy):
    older = set(copy.rglob("*.pack"))
    trainer.train(copy, 26)
    expected = trainer.digest(copy)
    damage(set(copy.rglob("*.pack")) - older)
    done = trainer.train(copy, 26)
    assert "resumed step 24" in done.stdout and "26" in done.stderr
    assert trainer.digest(copy) == expected
    damage(list(copy.rglob("*.pack")))
    assert "new run" not in trainer.train(copy, 27, status=3).stdout


def test_a_run_that_overflows_stops_without_saving_the_step(trainer, store):
    options = ["--lr", 1e6, "--weight-decay", 1000, "--save-every", 1]
    done = trainer.train(store, 50, *options, status=1)
    assert f"step {trainer.history(store)[0]['step'] + 8} diverged (non-finite)" in done.stderr

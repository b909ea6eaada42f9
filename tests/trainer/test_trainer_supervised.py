"""The trainer obeys directives, signals and switches, and recovers under stepvault run."""

import json
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
from training import column, log_of

TINY = ["--layers", 1, "--width", 16, "--heads", 2, "--context", 8, "--batch", 16]
TINY += ["--micro-batch", 16, "--save-every", 50]
FOR_EVER = 10**7


@pytest.fixture
def place(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def supervise(trainer, place):
    def start(steps, *options, limits=(), status=0):
        command = trainer.command(place, steps, *TINY, *options)
        return trainer.stepvault("run", place, *limits, "--", *command, status=status)

    return start


def events(store):
    lines = map(json.loads, (store / ".control/journal").read_text().splitlines())
    return [line["event"] for line in lines if line["event"] != "start"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_skipped_batches_are_never_trained_on(trainer, place, tmp_path):
    """At a learning rate of 0, a step's loss tells which batch it had."""
    trainer.train(tmp_path / "all", 30, *TINY, "--lr", 0)
    trainer.train(place, 5, *TINY, "--lr", 0)
    trainer.stepvault("rewind", place, "latest", "--skip-steps", "6-8", "--skip-steps", "12-13")
    for steps in (8, 20):
        trainer.train(place, steps, *TINY)
    losses = column(tmp_path / "all", "loss")
    assert column(place, "loss") == losses[:5] + losses[8:11] + losses[13:25]


def test_rates_seeds_and_overrides_win_over_the_command_line(trainer, place, tmp_path):
    recipe = [*TINY, "--warmup", 0, "--decay-steps", 0, "--lr", 0.001, "--seed", 1]
    for store in (place, tmp_path / "typed"):
        trainer.train(store, 4, *recipe)
    trainer.stepvault("rewind", place, "latest", "--seed", 9, "--set", "weight_decay=0.5")
    assert "the directives' 9 wins over 1" in trainer.train(place, 6, *recipe).stdout
    trainer.train(place, 8, *recipe)
    trainer.train(tmp_path / "typed", 8, *TINY, "--seed", 9, "--weight-decay", 0.5)
    assert trainer.digest(place) == trainer.digest(tmp_path / "typed")

    trainer.stepvault("reset", place, "--optimizer", "--hold", 2, "--warmup", 2, "--lr-scale", 0.5)
    trainer.train(place, 10)
    weights = [trainer.digest(place, ref)["transformer.wte.weight"] for ref in ("8", "10")]
    assert weights[0] == weights[1]
    trainer.train(place, 13)
    assert column(place, "lr")[8:] == pytest.approx([0, 0, 0.00025, 0.0005, 0.0005])
    trainer.stepvault("rewind", place, "latest", "--set", "width=8")
    assert "--unset width" in trainer.train(place, 14, status=2).stderr


def test_a_resumed_run_skips_the_same_updates(trainer, place, tmp_path):
    options = [*TINY, "--poison-at", 200, "--poison-count", 12]
    trainer.train(tmp_path / "whole", 230, *options)
    for steps in (195, 203, 230):
        trainer.train(place, steps, *options)
    assert [line["step"] for line in log_of(place) if "skipped" in line][-8:] == [*range(200, 208)]
    assert trainer.digest(place) == trainer.digest(tmp_path / "whole")


def test_a_corrupted_checkpoint_needs_the_second_remedy(trainer, supervise, place, tmp_path):
    trainer.train(tmp_path / "clean", 1200, *TINY)
    supervise(1200, "--corrupt-at", 300)
    assert events(place) == ["rewind", "reset", "finished"]
    clean, mended = (statistics.mean(column(s, "loss")[-300:]) for s in (tmp_path / "clean", place))
    assert mended == pytest.approx(clean, rel=0.02)


def test_endless_poison_ends_with_the_reason(trainer, supervise, place):
    poison = ["--poison-at", 420, "--poison-count", FOR_EVER]
    assert "it came back" in supervise(1000, *poison, status=1).stderr
    assert events(place) == ["rewind", "reset", "reset", "gave_up"]
    assert "could not be mended" in supervise(1000, *poison, status=1).stderr
    assert "attempt 1" in supervise(1000, limits=["--fresh"]).stderr


def test_a_divergence_before_any_checkpoint_stops(supervise):
    done = supervise(500, "--corrupt-at", 200, "--save-every", 0, status=1)
    assert "no healthy checkpoint" in done.stderr


def test_an_operators_reset_may_raise_the_loss(trainer, supervise, place):
    trainer.train(place, 300, *TINY)
    trainer.stepvault("reset", place, "--reinit", "auto", "--only", "*", "--hold", 150)
    supervise(450)
    assert events(place) == ["finished"]


@pytest.mark.parametrize("how", ["SIGTERM to a rank", "SIGUSR1 to the supervisor", "kill file"])
def test_all_ranks_save_at_one_step_and_exit(trainer, build_dir, place, how):
    wrapper = ["sh", "-c", 'echo $$ > "$0.pid$OMPI_COMM_WORLD_RANK"; exec "$@"', place]
    options = [*TINY, "--save-every", 0, "--lr", 0]
    command = trainer.command(place, FOR_EVER, *options, layout=(2, 1, 1), wrapper=wrapper)
    with subprocess.Popen(
        [build_dir / "bin/stepvault", "run", place, "--", *command]
    ) as supervisor:
        try:
            wait_until((place / ".control/heartbeat").exists)
            (place / ".control/save").touch()
            wait_until(lambda: trainer.stepvault("show", place, status=None).returncode == 0)
            if how == "kill file":
                assert "already" in trainer.stepvault("run", place, "--", "true", status=1).stderr
                (place / ".control/kill").touch()
            elif how == "SIGTERM to a rank":
                os.kill(int(Path(f"{place}.pid1").read_text()), signal.SIGTERM)
            else:
                supervisor.send_signal(signal.SIGUSR1)
            assert supervisor.wait(60) == 0
        finally:
            supervisor.kill()
    last, on_request = trainer.history(place)
    assert last["step"] == column(place, "step")[-1] > on_request["step"]
    assert events(place)[-1] == "stopped"


def test_a_stop_that_came_between_attempts_is_obeyed(trainer, supervise, place):
    trainer.stepvault("switch", place, "stop")
    assert "saved step 1 and stopped" in supervise(5).stderr
    assert "finished" in supervise(5).stderr


def test_kills_and_a_frozen_rank_change_no_bit(trainer, run, checkout):
    options = ["trainer", "--only", "kills", "--kills", 3, "--steps", 300]
    assert "bit-identical" in run(sys.executable, checkout / "bench/recovery.py", *options).stdout

"""Runs the scenarios of tests/mpi/scenarios.c."""

import pytest
from training import mpirun

SCENARIOS = [
    "replicas_are_written_once",
    "saves_keep_off_the_jobs_communicator",
    "steps_that_differ_fail_everywhere",
    "a_hole_fails_everywhere",
    "an_overlap_fails_everywhere",
    "waiting_leaves_the_core_free",
    "a_message_may_exceed_2_gib",
    "a_frozen_rank_times_out",
]


@pytest.fixture(scope="module")
def launch(trainer, run, build_dir, tmp_path_factory):
    program, folder = build_dir / "bin" / "mpi-scenarios", tmp_path_factory.mktemp("mpi")
    return lambda ranks, *names: run(*mpirun(ranks), program, folder, *names, status=None)


@pytest.fixture(scope="module")
def three_ranks(launch):
    return launch(3, *SCENARIOS)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(three_ranks, name):
    assert f"passed {name}\n" in three_ranks.stdout, three_ranks.stderr


def test_mpi_ends_cleanly_after_a_time_out(three_ranks):
    assert three_ranks.returncode == 0, three_ranks.stderr


def test_thread_support_is_demanded(launch):
    done = launch(1, "thread_support_is_demanded")
    assert "passed" in done.stdout, done.stderr

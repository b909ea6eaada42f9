"""Real ranks under torchrun. The scenarios are in rank_scenarios.py, and share two launches."""

import pytest
import rank_scenarios

import stepvault

LAUNCHES = {
    4: "save_layouts load_layouts placements replicas per_rank pipeline refusal_on_one_rank "
    "zero_redundancy own_shard_only sharded_weight_changed_early "
    "ragged_list failure_seen_by_one_rank subgroups late_rank dead_rank",
    3: "load_resized per_rank_resized exit_after_destroy",
}


@pytest.fixture(scope="module")
def launched(torchrun, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return folder, {
        ranks: torchrun(ranks, rank_scenarios.__file__, folder, *names.split(), status=None)
        for ranks, names in LAUNCHES.items()
    }


@pytest.mark.parametrize(
    ("ranks", "name"),
    [(ranks, name) for ranks, names in LAUNCHES.items() for name in names.split()],
)
def test_scenario(launched, ranks, name):
    reports = [report.read_text() for report in launched[0].glob(f"{name}.*")]
    assert not any(reports), "\n".join(reports)
    assert len(reports) == ranks, "an earlier scenario ended the launch"


@pytest.mark.parametrize("ranks", LAUNCHES)
def test_the_job_exits_cleanly(launched, ranks):
    assert launched[1][ranks].returncode == 0, launched[1][ranks].stderr


def test_every_layout_loads_into_a_plain_model(launched):
    rank_scenarios.check_loads(launched[0], "plain", 1)


def test_a_save_outlives_its_process_group(launched):
    (checkpoint,) = stepvault.Store(launched[0] / "early").history()
    assert (checkpoint.step, checkpoint.ranks) == (5, 3)

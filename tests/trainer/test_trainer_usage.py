"""Bad options, impossible layouts and bad data are refused before anything is written."""

import pytest
from training import TEXT, mpirun


@pytest.mark.parametrize(
    ("options", "layout", "reason"),
    [
        (["--stepz", 3], None, "unknown option --stepz"),
        (["extra\x1b[2J"], None, r'"extra\x1b[2J" is no option'),
        (["--seed"], None, "--seed needs a value"),
        (["--lr", "fast"], None, '--lr needs a number, not "fast"'),
        (["--lr=nan"], None, "--lr must be a number from 0"),
        (["--batch", 2.5], None, "--batch must be a whole number"),
        (["--tp", 0], None, "--tp must be a whole number from 1"),
        (["--zero", 2], None, "--zero must be 0, 1 or 3"),
        (["--tp", 2], None, "needs 2 ranks, but the job has 1"),
        (["--heads", 5], None, "--heads 5 does not divide --width 64"),
        (["--positions", 8], None, "--context 32 is more than --positions 8"),
        (["--width", 65536, "--layers", 4096], None, "a rank's parameters need"),
        ([], (1, 3, 1), "--tp 3 does not divide --heads 4"),
        (["--layers", 1], (1, 1, 2), "--pp 2 is more than --layers 1"),
        (["--batch", 1], (2, 1, 1), "--dp 2 is more than --batch 1"),
    ],
)
def test_wrong_usage(trainer, tmp_path, options, layout, reason):
    done = trainer.train(tmp_path / "store", 1, *options, layout=layout, status=2)
    assert done.stderr.count(reason) == 1
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        (None, [], "No such file"),
        (b"", [], "has 0 tokens, but one sample needs 33"),
        (b"x" * 32, [], "has 32 tokens, but one sample needs 33"),
        (b"x" * 99, ["--token-bytes", 2], "odd number of bytes"),
        (b"x" * 40 + "é".encode(), ["--vocab", 128], "token 195 at byte 40, but --vocab is 128"),
    ],
)
def test_bad_data(trainer, tmp_path, content, options, reason):
    data = tmp_path / "data"
    if content is not None:
        data.write_bytes(content)
    assert reason in trainer.train(tmp_path / "store", 1, *options, data=data, status=1).stderr


def test_help_and_missing_options(trainer, run):
    assert "Example:" in run(trainer.program, "--help").stdout
    assert "--store STORE is missing" in run(trainer.program, status=2).stderr


def test_dp_takes_the_ranks_that_are_left(trainer, run, tmp_path):
    options = ["--store", tmp_path / "store", "--data", TEXT, "--steps", 1, "--pp", 2]
    assert "dp 2, tp 1, pp 2" in run(*mpirun(4), trainer.program, *options).stdout


def test_a_folder_that_is_no_store_is_left_alone(trainer, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").write_text("cat")
    assert "photos" in trainer.train(tmp_path / "photos", 1, status=1).stderr
    assert [path.name for path in (tmp_path / "photos").iterdir()] == ["cat.jpg"]

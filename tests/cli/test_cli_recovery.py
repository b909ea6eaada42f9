"""rewind, reset, tag and diff, and what log and show say of them."""

import pytest
import torch

import stepvault


@pytest.fixture
def history(tmp_path):
    """Steps 10, 20 and 30. At the last, 1.weight has blown up."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))
    optimizer = torch.optim.Adam(model.parameters())
    with stepvault.Store(tmp_path / "run") as store:
        for step in (10, 20, 30):
            model(torch.ones(8)).sum().backward()
            optimizer.step()
            model[1].weight.data *= 100 if step == 30 else 1
            store.save(step, {"model": model, "optim": optimizer, "step": step})
    return tmp_path / "run"


def files(store):
    return {path for path in store.rglob("*") if path.is_file()}


def test_rewind_and_undo(sv, report, history):
    before = files(history)
    options = ["--skip-steps", "11-20", "--skip-steps", " 25 - 26", "--lr-scale", 0.5, "--seed", 3]
    options += ["--set", "eps = 1e-6", "--hold", 1, "--warmup", 5, "--reason", "spike\x1b[2J é"]
    planned = report("rewind", history, 10, *options, "--dry-run")
    assert files(history) == before
    assert report("rewind", history, 10, *options) == planned | {"dry_run": False}
    assert files(history) > before
    assert (planned["step"], planned["from"]["step"]) == (10, 30)
    directives = report("show", history)["directives"]
    assert directives == planned["directives"]
    assert (directives["skips"], directives["overrides"]) == ([[11, 20], [25, 26]], {"eps": "1e-6"})
    for command in ("show", "log"):
        assert "spike\\x1b[2J é" in sv(command, history).stdout
    assert "step 11 trains on batch 21" in sv("rewind", history, "latest", "--unset", "eps").stdout
    assert report("rewind", history, "latest", "--clear")["directives"]["skips"] == []
    assert [report("rewind", history, "--undo")["step"] for _ in range(3)] == [10, 10, 30]
    sv("verify", history)


def test_log_draws_branches_with_tags_and_reasons(sv, report, history):
    sv("tag", history, "blown")
    sv("reset", history, "--ref", 10, "--optimizer", "--reason", "fresh moments")
    lines = sv("log", history, "--all").stdout.splitlines()[1:]
    assert [line[:4] for line in lines] == ["*   ", "|   ", "| * ", "| * ", "* / "]
    assert "reset from step 30" in lines[1]
    assert lines[1].endswith("zero moment1, zero moment2. Reason: fresh moments")
    assert lines[2].endswith("[blown]")
    rows = report("log", history, "--all")
    assert [row["tags"] for row in rows] == [[], ["blown"], [], []]
    assert rows[0]["moves"][0]["from"] == rows[1]["id"]


def test_tags(sv, report, history):
    sv("tag", history, "good", 20, "--dry-run")
    assert report("tag", history) == []
    made = report("tag", history, "good", 20)
    assert report("tag", history) == [made]
    assert report("show", history, "good")["step"] == 20
    assert "--force" in sv("tag", history, "good", status=1).stderr
    sv("tag", history, "good", "--delete")
    assert "No tags" in sv("tag", history).stdout


def test_diff_and_show_find_the_layer_and_a_graft_mends_it(sv, report, history):
    found = report("diff", history, 20, 30)
    assert found["tensors"][0]["name"] == "model.1.weight"
    assert found["tensors"][0]["relative_change"] == pytest.approx(99, rel=0.02)
    assert [(v["name"], v["after"]["value"]) for v in found["values"]] == [("step", 30)]
    assert report("show", history)["changes"][0]["name"] == "model.1.weight"
    assert sv("diff", history, 20, "--limit", 1).stdout.splitlines()[1].endswith("model.1.weight")

    before = files(history)
    assert (
        "grafted" in sv("reset", history, "--from", 20, "--only", "*1.weight", "--dry-run").stdout
    )
    assert files(history) == before
    sv("reset", history, "--from", 20, "--only", "*1.weight")
    assert not any(path.suffix in (".pack", ".part") for path in files(history) - before)
    assert report("diff", history, 20, "--only", "*1.weight")["tensors"] == []


def test_a_damaged_root_is_no_place_to_go(sv, report, history):
    rows = report("log", history)
    for path in history.glob(f"manifests/{rows[1]['id']}.root*"):
        path.write_bytes(b"damaged")
    for words in (["rewind", 20], ["tag", "x", 20], ["reset", "--from", 20]):
        sv(words[0], history, *words[1:], status=3)
    assert report("log", history) == rows


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("rewind", 2, "either REF or --undo"),
        ("rewind 10 --undo", 2, "either REF or --undo"),
        ("rewind --undo --seed 1", 1, "nothing but a reason"),
        ("rewind 15", 1, "no checkpoint of step 15"),
        ("rewind 10 --skip-steps 20-11", 2, "such as 1200-1400"),
        ("rewind 10 --skip-steps 11:20", 2, "such as 1200-1400"),
        ("rewind 10 --skip-steps 11-9223372036854775807", 1, "at most 2^60"),
        ("rewind 10 --lr-scale 0", 2, "--hold"),
        ("rewind 10 --set eps", 2, "NAME=VALUE"),
        ("rewind 10 --set =1", 1, "no name"),
        ("reset", 2, "say what to reset"),
        ("reset --optimizer --only nothing", 1, 'matches "nothing"'),
        ("reset --optimizer --role weight", 1, "--role needs --from"),
        ("tag --delete", 2, "takes a NAME"),
        ("tag absent --delete", 1, "no tag"),
        ("diff 10 absent", 1, "no such tag"),
    ],
)
def test_mistakes_are_named_and_change_nothing(sv, history, words, status, message):
    before = files(history)
    command, *rest = words.split()
    assert message in sv(command, history, *rest, status=status).stderr
    assert files(history) == before


def test_a_graft_and_a_tag_outlive_retention(sv, report, history):
    wanted = report("digest", history, 10, "--only", "model.1.*")
    sv("tag", history, "kept", 20)
    sv("reset", history, "--from", 10, "--only", "model.1.*")
    sv("gc", history, "--keep-last", 1)
    assert [row["step"] for row in report("log", history, "--all")] == [30, 20]
    assert report("digest", history, "--only", "model.1.*") == wanted
    sv("verify", history)
    assert "removed" in sv("rewind", history, "--undo", status=1).stderr
    sv("rewind", history, "kept")


def test_a_warm_up_does_not_cancel_the_hold_for_a_zeroed_second_moment(run_stepvault, tmp_path):
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    with stepvault.Store(tmp_path) as opened:
        opened.save(10, {"model": model, "optim": optimizer})
        for command in (["reset", "--zero", "moment2"], ["rewind", "latest"]):
            run_stepvault(command[0], tmp_path, *command[1:], "--warmup", 2)
            directives = opened.read_directives()
            assert [directives.lr_factor(step) for step in (11, 60, 62)] == [0, 0, 1]

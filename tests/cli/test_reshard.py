import json

import pytest
import torch
from torch import nn

import stepvault

RULES = """\
# The first match counts.
model.embed.weight     tp(0, pad=8)    pp(first, last)
model.h.*.weight       tp(-1, fused=2) layer
model.h.*              replicated      layer
"""
LAYOUT = ["--dp", 3, "--tp", 2, "--pp", 2, "--zero", 1]


@pytest.fixture
def store(tmp_path):
    torch.manual_seed(0)
    layers = nn.ModuleList(nn.Linear(8, 6) for _ in range(3))
    model = nn.ModuleDict({"embed": nn.Embedding(21, 4), "h": layers})
    optimizer = torch.optim.Adam(model.parameters())
    sum(weight.square().sum() for weight in model.parameters()).backward()
    optimizer.step()
    with stepvault.Store(tmp_path / "store") as opened:
        state = {"model": model, "optim": optimizer, "rng": stepvault.GlobalRNG(), "epoch": 4}
        opened.save(7, state, metrics={"loss": 1.5})
    return tmp_path / "store"


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "model.rules").write_text(RULES)
    return tmp_path / "model.rules"


def files_of(store):
    return sorted(store.rglob("*"))


def test_digests_and_small_state_are_unchanged(run_stepvault, store, rules):
    before = run_stepvault("digest", store, "--json").stdout
    done = run_stepvault("reshard", store, *LAYOUT, "--rules", rules, "--json")
    made = json.loads(done.stdout)["checkpoint"]
    assert (made["step"], made["metrics"], done.stderr) == (7, {"loss": 1.5}, "")
    assert run_stepvault("digest", store, "--json").stdout == before
    # The rules are now recorded.
    assert "is now latest" in run_stepvault("reshard", store, "--tp", 4, "--pp", 3).stdout
    assert run_stepvault("digest", store, "--json").stdout == before
    run_stepvault("verify", store)
    with stepvault.Store(store) as opened:
        assert len(opened.history()) == 3
        first, last = opened.read("latest~2"), opened.read()
    assert last["epoch"] == 4 and last["rng"]["python"] == first["rng"]["python"]
    assert last["optim"]["param_groups"] == first["optim"]["param_groups"]


def test_tensors_of_many_chunks_are_recut(run_stepvault, tmp_path, rules):
    weight = nn.Parameter(torch.randn(4099, 1030))
    rules.write_text("w tp(1, fused=2, balanced)")
    with stepvault.Store(tmp_path / "large") as opened:
        opened.save(0, {"w": weight})
        run_stepvault("reshard", opened.location, "--dp=2", "--tp=2", "--zero=3", "--rules", rules)
        assert len(opened.history()) == 2 and torch.equal(opened.read()["w"], weight)


def test_a_dry_run_gives_each_ranks_bytes_and_writes_nothing(run_stepvault, store, rules):
    before = files_of(store)
    words = ["reshard", store, "--tp", 2, "--pp", 2, "--rules", rules, "--dry-run"]
    ranks = json.loads(run_stepvault(*words, "--json").stdout)["ranks"]

    def size(rows, layers):  # weights and two moments, and a step count for each parameter
        return 4 * (3 * (rows * 4 + layers * (6 * 4 + 6)) + 1 + 2 * layers)

    assert [rank["bytes"] for rank in ranks] == [size(16, 2), size(5, 2), size(16, 1), size(5, 1)]
    assert len(run_stepvault(*words).stdout.splitlines()) == 6
    assert files_of(store) == before


def test_rules_as_windows_saves_them_give_the_same_plan(run_stepvault, store, rules):
    words = ["reshard", store, *LAYOUT, "--rules", rules, "--dry-run", "--json"]
    clean = run_stepvault(*words).stdout
    rules.write_text(RULES.replace("tp(", "TP ( "), encoding="utf-8-sig", newline="\r\n")
    assert run_stepvault(*words).stdout == clean
    rules.write_text(RULES, encoding="utf-16")
    assert "line 1: not UTF-8" in run_stepvault(*words, status=1).stderr


def test_a_line_that_matches_nothing_is_reported(run_stepvault, store, rules):
    rules.write_text(RULES.replace("model.embed", "embed"))
    done = run_stepvault("reshard", store, "--tp", 2, "--rules", rules, "--dry-run")
    assert 'line 2: "embed.weight"' in done.stderr


def test_refusals_say_why_and_change_nothing(run_stepvault, store, rules):
    before = files_of(store)
    for words, status, reason in [
        ([], 2, "give the new layout"),
        (["--tp", 0], 2, "between 1 and"),
        (["--dp", 2, "--zero", 4], 2, "--zero"),
        (["--tp", 2], 1, "no tensor has a rule"),
        (["--dp", 3, "--ep", 2], 1, "ep 2 does not divide dp 3"),
        (["--tp", 3, "--rules", rules], 1, '"model.h.0.weight": axis 1: tp 3 does not divide 4'),
        (["--pp", 4, "--rules", rules], 1, "3 layers cannot fill 4"),
        (["--tp", 2, "--rules", store / "absent"], 1, "cannot read the rules file"),
        (["--dp", 2, "--ref", 8], 1, "8"),
    ]:
        assert reason in run_stepvault("reshard", store, *words, status=status).stderr
    assert files_of(store) == before


def test_damage_is_not_copied(run_stepvault, store, rules):
    pack = next(store.rglob("*.pack"))
    pack.chmod(0o600)
    pack.write_bytes(bytes(byte ^ 1 for byte in pack.read_bytes()))
    run_stepvault("reshard", store, *LAYOUT, "--rules", rules, status=3)
    assert list(store.rglob("*.pack")) == [pack]
    assert len(json.loads(run_stepvault("log", store, "--json").stdout)) == 1

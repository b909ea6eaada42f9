"""Any layout trains the same model, and takes over from any other."""

import json
import shutil

import pytest
from training import column

# Layouts add in different orders. Now and then that flips the rounding of a weight to BF16.
LOSS_TOLERANCE = 1e-4
NORM_TOLERANCE = 2e-3

CHAIN = [(2, 2, 2), (1, 4, 1), (3, 1, 1), (1, 1, 4), (1, 1, 1)]
LEG = 3
# 259 rows do not divide by 2 or 4, so the vocabulary's padding changes along the chain.
VOCAB = ["--vocab", 259]


def assert_same_curve(store, reference, first=0):
    for key, tolerance in [("loss", LOSS_TOLERANCE), ("grad_norm", NORM_TOLERANCE), ("lr", 0)]:
        values = column(store, key)
        expected = column(reference, key)[first : first + len(values)]
        assert values == pytest.approx(expected, rel=tolerance, abs=0)


@pytest.fixture(scope="module")
def reference(trainer, tmp_path_factory):
    store = tmp_path_factory.mktemp("reference") / "store"
    trainer.train(store, LEG * len(CHAIN), *VOCAB, "--save-every", LEG, layout=CHAIN[0])
    return store


def test_a_chain_of_layouts(trainer, reference, tmp_path):
    """Each new layout shows what it loaded by saving it again before it trains."""
    store = tmp_path / "store"
    trainer.train(store, LEG, *VOCAB, layout=CHAIN[0])
    assert trainer.digest(store) == trainer.digest(reference, LEG)
    for leg, layout in enumerate(CHAIN[1:], start=1):
        before = trainer.digest(store)
        trainer.train(store, (leg + 1) * LEG, "--save-first", layout=layout)
        history = trainer.history(store)
        assert [entry["step"] for entry in history[:3]] == [(leg + 1) * LEG, leg * LEG, leg * LEG]
        assert trainer.digest(store, "latest~1") == before
    assert len(column(store, "loss")) == LEG * len(CHAIN)
    assert_same_curve(store, reference)


def test_zero_stages_take_over_from_each_other(trainer, reference, tmp_path):
    store = tmp_path / "store"
    trainer.train(store, 2, *VOCAB, "--zero", 3, layout=(2, 2, 2))
    for step, zero, layout in [(4, 0, (2, 1, 2)), (6, 3, (3, 2, 1)), (8, 3, None)]:
        before = trainer.digest(store)
        trainer.train(store, step, "--zero", zero, "--save-first", layout=layout)
        assert trainer.digest(store, "latest~1") == before
    assert_same_curve(store, reference)


def test_uneven_batches_and_stages(trainer, reference, tmp_path):
    """24 samples over 5 ranks one at a time leave a micro-batch empty; 3 stages share 4 layers."""
    store = tmp_path / "store"
    trainer.train(store, 2, *VOCAB, "--zero", 3, "--micro-batch", 1, layout=(5, 1, 1))
    trainer.train(store, 4, "--micro-batch", 12, layout=(1, 1, 3))
    assert_same_curve(store, reference)


def test_a_rank_may_hold_only_padding(trainer, tmp_path):
    data = tmp_path / "small-alphabet"
    data.write_bytes(bytes(i * i % 19 for i in range(2000)))
    for name, layout in [("split", (1, 4, 1)), ("whole", None)]:
        trainer.train(tmp_path / name, 3, "--vocab", 19, data=data, layout=layout)
    assert_same_curve(tmp_path / "split", tmp_path / "whole")


def test_first_weights_do_not_depend_on_the_layout(trainer, tmp_path):
    trainer.train(tmp_path / "split", 0, *VOCAB, "--zero", 3, layout=(3, 2, 1))
    trainer.train(tmp_path / "whole", 0, *VOCAB)
    assert trainer.digest(tmp_path / "split") == trainer.digest(tmp_path / "whole")


def test_replicas_stay_equal_and_state_is_tagged(trainer, reference):
    shown = json.loads(trainer.stepvault("show", reference, "--json").stdout)
    tensors = {tensor["name"]: tensor for tensor in shown["tensors"]}
    assert not any(tensor["replicas_differ"] for tensor in tensors.values())
    weights = [name for name, tensor in tensors.items() if tensor["role"] == "weight"]
    assert len(weights) == 4 + 4 * 12 and len(tensors) == 4 * len(weights)
    assert tensors["transformer.wte.weight"]["shape"] == [259, 64]
    for role in ("master", "moment1", "moment2"):
        assert [tensors[f"optim.{role}.{name}"]["role"] for name in weights] == [role] * 52
        assert [tensors[f"optim.{role}.{name}"]["parameter"] for name in weights] == weights
    counts = {v["parameter"]: v["value"] for v in shown["values"] if v["role"] == "step_count"}
    assert counts == dict.fromkeys(weights, LEG * len(CHAIN))


def test_an_offline_reshard_follows_the_recorded_layout(trainer, reference, tmp_path):
    store = shutil.copytree(reference, tmp_path / "store")
    trainer.stepvault("reshard", store, "--ref", LEG, "--dp", 1, "--tp", 4, "--pp", 1)
    assert trainer.digest(store) == trainer.digest(reference, LEG)
    trainer.train(store, 2 * LEG, layout=(1, 4, 1))
    assert_same_curve(store, reference, first=LEG)

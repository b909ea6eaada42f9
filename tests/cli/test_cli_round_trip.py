"""Files of the safetensors library go in, and come out the same."""

import json
import os

import numpy as np
import pytest
import safetensors
import torch
from cli_support import (
    assert_identical,
    digests,
    entry,
    file_bytes,
    load_folder,
    snapshot,
    weights,
)
from safetensors.torch import load_file, save_file

DTYPES = [
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.bool),
    *(torch.int8, torch.int16, torch.int32, torch.int64, torch.complex64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz),
]
ODD_NAMES = ["a b", "é/名", 'q"\\', "\x1b[2J\n", "../up", "x[0]*", "%s%n", "n" * 4096]
FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}


def random_bits(dtype, shape, seed=0):
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(seed).integers(2 if dtype == torch.bool else 256, size=size)
    if size == 0:
        return torch.empty(shape, dtype=dtype)
    return torch.from_numpy(data.astype(np.uint8)).view(dtype).reshape(shape)


@pytest.fixture
def through(sv, tmp_path):
    """Imports tensors, and gives the file that an export with these options makes."""

    def round_trip(tensors, *options, metadata=None):
        save_file(tensors, tmp_path / "in.safetensors", metadata)
        sv("import", tmp_path / "in.safetensors", tmp_path / "store")
        sv("export", tmp_path / "store", tmp_path / "out.safetensors", "--force", *options)
        return tmp_path / "out.safetensors"

    return round_trip


def test_every_dtype_and_shape(engine, through, report, tmp_path):
    shapes = [(), (0,), (3, 0, 2), (1,), (7, 3), (2, 3, 1, 5), (129, 257)]
    tensors = {f"{dtype}{shape}": random_bits(dtype, shape) for dtype in DTYPES for shape in shapes}
    assert_identical(load_file(through(tensors)), tensors)
    assert report("digest", tmp_path / "store") == digests(tensors)
    assert report("verify", tmp_path / "store")["ok"]


def test_a_dtype_that_only_the_format_has(sv, tmp_path):
    original = file_bytes({"scales": entry(0, 5, "F8_E8M0")}, 5)
    (tmp_path / "in.safetensors").write_bytes(original)
    sv("import", tmp_path / "in.safetensors", tmp_path / "store")
    sv("export", tmp_path / "store", tmp_path / "out.safetensors")
    exported = (tmp_path / "out.safetensors").read_bytes()
    assert safetensors.deserialize(exported) == safetensors.deserialize(original)


def test_only_empty_tensors(through):
    tensors = {"nothing": torch.empty(0, 4)}
    assert_identical(load_file(through(tensors)), tensors)


def test_odd_names_stay_text(through, sv, report, tmp_path):
    tensors = {name: random_bits(torch.float32, (3,), i) for i, name in enumerate(ODD_NAMES)}
    assert_identical(load_file(through(tensors)), tensors)
    assert report("digest", tmp_path / "store") == digests(tensors)
    assert list(report("digest", tmp_path / "store", "--only", "x[0]*")) == ["x[0]*"]
    for command in "show", "digest":
        assert r"\x1b[2J\x0a" in sv(command, tmp_path / "store").stdout


def test_many_small_tensors(through, report, tmp_path):
    tensors = {f"t{i}": part.clone() for i, part in enumerate(torch.randn(20000, 3))}
    assert_identical(load_file(through(tensors)), tensors)
    assert report("digest", tmp_path / "store") == digests(tensors)


@pytest.mark.parametrize("metadata", [None, {"format": "pt", "nöte": 'a\n"b"\0'}])
def test_metadata_is_kept(through, metadata):
    with safetensors.safe_open(through(weights(), metadata=metadata), "pt") as file:
        assert file.metadata() == metadata


@pytest.mark.parametrize("target", FLOATS)
def test_casts_round_as_torch_does(through, target):
    every_pattern = torch.arange(-(1 << 15), 1 << 15).to(torch.int16)
    high_halves = every_pattern.int() << 16
    near_ties = torch.cat([high_halves | low for low in (0xFFF, 0x1000, 0x3000, 0x8000, 0x8001)])
    tensors = {
        "f16": every_pattern.clone().view(torch.float16),
        "bf16": every_pattern.clone().view(torch.bfloat16),
        "f32": near_ties.view(torch.float32),
        "f32 tail": random_bits(torch.float32, (255,)),
        "f64": near_ties.view(torch.float32).double(),
    }
    others = {"ints": torch.arange(5), "fp8": random_bits(torch.float8_e5m2, (5,))}
    got = load_file(through(tensors | others, "--dtype", target.upper()))
    for name, tensor in tensors.items():
        assert torch.equal(got[name].isnan(), tensor.isnan())
        numbers = ~tensor.isnan()
        assert_identical({name: got[name][numbers]}, {name: tensor.to(FLOATS[target])[numbers]})
    assert_identical({name: got[name] for name in others}, others)


@pytest.mark.parametrize("target", ["f16", "f32"])
def test_doubles_are_rounded_once(through, target):
    rng = np.random.default_rng(0)
    values = rng.standard_normal(200_000) * np.exp2(rng.integers(-160, 14, 200_000))
    values[0] = 1 + 2**-11 + 2**-40  # by way of F32 this would become a tie, and round down
    got = load_file(through({"x": torch.from_numpy(values)}, "--dtype", target))
    assert_identical(got, {"x": torch.from_numpy(values.astype(f"float{target[1:]}"))})


def test_a_cast_that_overflows_warns(through, sv, tmp_path):
    through({"big": torch.tensor([7e4]), "fits": torch.tensor([65504.0])})
    warnings = sv("export", tmp_path / "store", tmp_path / "half", "--dtype", "f16").stderr
    assert '"big"' in warnings and "infinite" in warnings and "fits" not in warnings


def test_shards_and_their_index(sv, report, store, out, tmp_path):
    result = report("export", store, out, "--max-shard-size", "100kB")
    index = json.loads((out / "model.safetensors.index.json").read_text())
    held = {name: file.name for file in out.glob("*.safetensors") for name in load_file(file)}
    assert index["weight_map"] == held
    assert index["metadata"]["total_size"] == sum(t.nbytes for t in weights().values())
    assert result["files"] == len(set(held.values())) == len(os.listdir(out)) - 1 > 2
    assert_identical(load_folder(out), weights())
    for path in out, f"{out}/", out / "model.safetensors.index.json":
        assert report("import", path, tmp_path / "again")["files"] == result["files"]
        assert report("digest", tmp_path / "again") == digests(weights())


def test_only(sv, store, out):
    sv("export", store, out / "a.safetensors", "--only", "*.weight", "--only=counts")
    assert set(load_folder(out)) == {"layers.0.weight", "layers.1.weight", "counts"}
    failed = sv("export", store, out / "b", "--only", "*.weight", "--only", "*.wieght", status=1)
    assert 'no tensor matches "*.wieght"' in failed.stderr
    assert os.listdir(out) == ["a.safetensors"]


def test_nothing_is_overwritten_unasked(sv, store, out):
    (out / "tokenizer.json").write_text("mine")
    sv("export", store, out, "--only", "counts")
    before = snapshot(out)
    for arguments in [out], [out, "--max-shard-size=1"], [out / "model.safetensors"]:
        assert "--force" in sv("export", store, *arguments, status=1).stderr
        assert snapshot(out) == before

    # Whatever is left of an earlier export could be loaded in place of the new one.
    sv("export", store, out, "--max-shard-size=1", "--force")
    assert not (out / "model.safetensors").exists()
    sv("export", store, out, "--force")
    assert sorted(os.listdir(out)) == ["model.safetensors", "tokenizer.json"]
    assert_identical(load_folder(out), weights())


def test_steps_and_refs(sv, report, store, source, out):
    save_file(weights(1), source)
    second = report("import", source, store, "--step", 500)
    third = report("import", source, store)
    log = report("log", store)
    assert [row["step"] for row in log] == [501, 500, 0]
    assert [row["parent"] for row in log] == [second["id"], log[2]["id"], None]
    assert log[0]["logical_bytes"] == sum(tensor.nbytes for tensor in weights().values())
    assert log[0]["metrics"] == {}
    assert third["stored_bytes"] < second["stored_bytes"] / 100
    assert report("log", store, "--limit", 1) == log[:1]
    assert len(sv("log", store, "--all").stdout.splitlines()) == 4
    for ref in "latest~2", "0", "@" + log[2]["id"][:12]:
        assert report("digest", store, ref) == digests(weights())
    sv("export", store, out, "--ref", "0")
    assert_identical(load_folder(out), weights())
    for ref in "latest~3", "7", "@ffffffffffffffff", "nonsense!":
        assert ref.lstrip("@") in sv("show", store, ref, status=1).stderr


def test_show(sv, report, through, tmp_path):
    through({"w": torch.tensor([[1.0, float("nan"), -3.0]])})
    (tensor,) = report("show", tmp_path / "store", "--pieces")["tensors"]
    assert (tensor["dtype"], tensor["shape"], tensor["role"]) == ("F32", [1, 3], "weight")
    assert (tensor["nonfinite_count"], tensor["max_magnitude"]) == (1, 3)
    assert [piece["extent"] for piece in tensor["pieces"]] == [[1, 3]]
    text = sv("show", tmp_path / "store", "--pieces").stdout
    assert "1 NOT FINITE" in text and "[0:1, 0:3]" in text


def test_dry_run(sv, report, store, source, tmp_path):
    before = snapshot(store)
    assert report("import", source, store, "--dry-run")["step"] == 1
    assert "Would import 4 tensors" in sv("import", source, tmp_path / "new", "--dry-run").stdout
    assert snapshot(store) == before
    assert not (tmp_path / "new").exists()

"""The specification is enough to read what the product writes."""

import hashlib
import json
import math
import os

import numpy as np
import pytest
import safetensors.numpy
import spec_reader
import torch
from trainer.training import MPI_ENVIRONMENT, TEXT, mpirun

import stepvault


def raw_bytes(tensor):
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def by_name(items):
    return {item["name"]: item for item in items}


def assorted_tensors():
    torch.manual_seed(0)
    normal = torch.randn(300, 257)
    return {
        "f32": normal * 0.02,
        "bf16": normal.bfloat16(),
        "f16": normal.half(),
        "f64": normal.double(),
        "f8": normal.to(torch.float8_e4m3fn),
        "complex": torch.randn(99, 70, dtype=torch.complex64),
        "rows of many scales": normal * torch.randn(300, 1).mul(4).exp(),
        "one sign": normal.square(),
        "mask": normal > 1,
        "small integers": torch.randint(9, (40_000,)),
        "repeats": torch.arange(1000, dtype=torch.int32).repeat(50),
        "noise": torch.randint(256, (70_001,), dtype=torch.uint8),
        "zeros": torch.zeros(200, 200),
        "mostly zeros": torch.cat([torch.zeros(90_000), torch.randn(10)]),
        "several chunks": torch.randn(1100, 1030),
        "long rows": torch.randn(2, 3, 600_000),
        "convolution": torch.randn(64, 32, 3, 3),
        "scalar": torch.tensor(2.5),
        "empty": torch.empty(0, 4),
    }


def test_every_codec_and_geometry(tmp_path):
    tensors = assorted_tensors()
    values = {"lr": 3e-4, "offset": -7, "note": "größe", "done": False, "none": None, "raw": b"\0a"}
    with stepvault.Store(tmp_path) as store:
        first = store.save(5, tensors | values)
        tensors["several chunks"][-1] += 1
        second = store.save(3, tensors | values, metrics={"loss": 2.5, "norm": math.inf})

    reader = spec_reader.Store(tmp_path)
    line = list(reader.line())
    assert [(entry["id"], entry["step"]) for entry in line] == [(second.id, 3), (first.id, 5)]
    assert line[0]["metrics"] == {"loss": 2.5, "norm": "inf"}
    checkpoint = reader.latest()
    assert checkpoint["parent"].hex() == first.id
    assert (checkpoint["step"], checkpoint["generation"], checkpoint["ranks"]) == (3, 1, 1)
    assert checkpoint["metrics"] == {"loss": 2.5, "norm": math.inf}
    assert set(reader.codecs) == {0, 1, 2, 3}
    stored = by_name(checkpoint["tensors"])
    assert stored.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert stored[name]["shape"] == list(tensor.shape), name
        assert stored[name]["bytes"] == raw_bytes(tensor), name
    assert stored["f32"]["max_magnitude"] == tensors["f32"].abs().max().item()
    stored_values = by_name(checkpoint["values"])
    assert {name: stored_values[name]["value"] for name in values} == values


def test_store_of_three_training_ranks(tmp_path, run, run_stepvault, build_dir):
    train = [build_dir / "bin" / "stepvault-train", "--data", TEXT, "--store", tmp_path]
    run(*mpirun(3), *train, "--steps", 4, "--save-every", 2, env=os.environ | MPI_ENVIRONMENT)

    reader = spec_reader.Store(tmp_path)
    assert [entry["step"] for entry in reader.line()] == [4, 2]
    for entry in reader.line():
        checkpoint = reader.checkpoint(entry["id"])
        assert checkpoint["ranks"] == 3
        printed = run_stepvault("digest", tmp_path, entry["step"], "--json").stdout
        assert spec_reader.digests(checkpoint) == json.loads(printed)


def test_what_differs_between_ranks(tmp_path, torchrun, checkout):
    torchrun(2, checkout / "tests" / "format" / "save_drifted.py", tmp_path)
    checkpoint = spec_reader.Store(tmp_path).latest()
    drifted = by_name(checkpoint["tensors"])["drifted"]
    assert drifted["bytes"] == bytes([7] * 4)
    assert [(holders, box.tobytes()) for holders, box in drifted["alternates"]] == [
        ([1], bytes([8] * 4))
    ]
    own = {t["owner"]: t["bytes"] for t in checkpoint["tensors"] if t["name"] == "own"}
    assert own == {1: bytes([1] * 3), 2: bytes([2] * 3)}
    positions = [
        (v["holders"], v["value"]) for v in checkpoint["values"] if v["name"] == "position"
    ]
    assert positions == [([0], 0), ([1], 10)]


@pytest.fixture
def imported(tmp_path, run_stepvault):
    random = np.random.default_rng(0)
    arrays = {
        "weight": random.normal(0, 0.02, (900, 700)).astype(np.float32),
        "ids": random.integers(0, 50_000, (3, 5000)),
    }
    safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors")
    run_stepvault("import", tmp_path / "model.safetensors", tmp_path / "store")
    digests = {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in arrays.items()}
    return tmp_path / "store", digests


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.chmod(0o600)
    path.write_bytes(data)


def test_imported_file(imported):
    store, digests = imported
    assert spec_reader.digests(spec_reader.Store(store).latest()) == digests


def test_twins_stand_in_for_damaged_files(imported):
    store, digests = imported
    twins = list(store.rglob("*.copy"))
    assert {twin.parts[len(store.parts)] for twin in twins} == {"log", "manifests"}
    for twin in twins:
        flip(twin.with_suffix(""), 20)
    assert spec_reader.digests(spec_reader.Store(store).latest()) == digests


def test_flipped_bit_in_a_pack_is_found(imported):
    store, _ = imported
    flip(max(store.glob("packs/*"), key=lambda pack: pack.stat().st_size), 10_000)
    with pytest.raises(spec_reader.DamageError):
        spec_reader.Store(store).latest()


def test_removed_checkpoints_and_moved_chunks(tmp_path):
    tensors = {"frozen": torch.randn(1000)}
    with stepvault.Store(tmp_path / "run") as store:
        store.set_retention(stepvault.Retention(keep_last=2))
        for step in range(4):
            tensors["trained"] = torch.randn(100_000)
            store.save(step, tensors)
        store.copy_to(tmp_path / "copy")

    expected = {name: hashlib.sha256(raw_bytes(one)).hexdigest() for name, one in tensors.items()}
    for name in ("run", "copy"):
        reader = spec_reader.Store(tmp_path / name)
        assert any(reader.path.glob("packs/*.moved"))
        assert [checkpoint["step"] for checkpoint in reader.line()] == [3, 2]
        assert spec_reader.digests(reader.latest()) == expected

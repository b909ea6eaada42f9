"""Whatever is wrong with the source is named, and no store comes into being."""

import json
import os
import pickle
import struct

import pytest
import safetensors
import torch
import torch.distributed.checkpoint as dcp
from cli_support import digests, entry, file_bytes, weights
from safetensors.torch import save_file

INDEX = "model.safetensors.index.json"
ONE = json.dumps(entry(0, 4)).encode()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 5\n"

# The safetensors library refuses these too.
MALFORMED = {
    "only 0 bytes": b"",
    "only 3 bytes": b"abc",
    "header is empty": bytes(64),
    "not a safetensors file": b"<!DOCTYPE html><title>404</title>",
    "the limit is 100000000": struct.pack("<Q", 1 << 62) + b"{}",
    "header alone needs": file_bytes({"a": entry(0, 4)}, 4)[:20],
    "truncated: the last 1 of": file_bytes({"a": entry(0, 4)}, 3),
    "2 stray bytes": file_bytes({"a": entry(0, 4)}, 6),
    "not valid JSON": file_bytes(b'{"a":'),
    "unable to decode": file_bytes(b'{"\xff":' + ONE + b"}", 4),
    "maximum parsing depth": file_bytes(b'{"a":' + b"[" * 100_000),
    "not a JSON object": file_bytes([]),
    '"a" and "b" overlap': file_bytes({"a": entry(0, 4), "b": entry(3, 7)}, 7),
    'gap of 1 bytes lies before tensor "b"': file_bytes({"a": entry(0, 4), "b": entry(5, 7)}, 7),
    'unknown dtype "F128"': file_bytes({"a": entry(0, 16, "F128", [1])}, 16),
    'unknown dtype "f32"': file_bytes({"a": entry(0, 4, "f32", [1])}, 4),
    'no "dtype"': file_bytes({"a": 5}),
    "need 8 bytes, but its offsets span 4": file_bytes({"a": entry(0, 4, "F32", [2])}, 4),
    "whole numbers": file_bytes({"a": entry(0, 4, shape=[-2, -2])}, 4),
    "overflows 64 bits": file_bytes({"a": entry(0, 0, shape=[1 << 32, 1 << 32])}),
    "in order": file_bytes({"a": entry(4, 0, shape=[4])}, 4),
    "object of strings": file_bytes({"__metadata__": {"step": 5}, "a": entry(0, 4)}, 4),
    "Git LFS pointer": LFS_POINTER,
}
UNSUPPORTED = {
    "has a name twice": file_bytes(b'{"a":' + ONE + b',"a":' + ONE + b"}", 4),
    "less than a byte": file_bytes({"a": entry(0, 1, "F4", [2])}, 1),
    "17 dimensions": file_bytes({"a": entry(0, 1, shape=[1] * 17)}, 1),
    "over 4096 bytes": file_bytes({"n" * 4097: entry(0, 1)}, 1),
    "NUL": file_bytes({"a\0b": entry(0, 1)}, 1),
    "holds no tensors": file_bytes({}),
}


@pytest.fixture
def refused(sv, tmp_path):
    def check(path, *messages):
        done = sv("import", path, tmp_path / "store", status=1)
        for message in (str(path), *messages):
            assert message in done.stderr
        assert not (tmp_path / "store").exists()

    return check


@pytest.fixture
def sharded(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    weight_map = {}
    for number, (name, tensor) in enumerate(weights().items(), 1):
        weight_map[name] = shard(number)
        save_file({name: tensor}, folder / shard(number))
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}, indent=2))
    return folder


def shard(number):
    return f"model-0000{number}-of-00004.safetensors"


@pytest.mark.parametrize("message", MALFORMED | UNSUPPORTED)
def test_bad_file(refused, tmp_path, message):
    (tmp_path / "bad.safetensors").write_bytes((MALFORMED | UNSUPPORTED)[message])
    refused(tmp_path / "bad.safetensors", message)
    if message in MALFORMED:
        with pytest.raises(safetensors.SafetensorError):
            safetensors.deserialize(MALFORMED[message])


def test_what_is_no_file(refused, out, tmp_path):
    refused(tmp_path / "absent", "No such file")
    refused(out, "holds no checkpoint")
    os.mkfifo(tmp_path / "pipe")
    refused(tmp_path / "pipe", "not a regular file")


def test_a_header_whose_length_looks_like_a_pickle(sv, tmp_path):
    header = json.dumps({"a": entry(0, 4)}).encode().ljust(0x0280)
    (tmp_path / "weights").write_bytes(file_bytes(header, 4))
    sv("import", tmp_path / "weights", tmp_path / "store")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"counts": "../outside.safetensors"}, "outside its folder"),
        ({"counts": "a/../../outside.safetensors"}, "outside its folder"),
        ({"counts": "/outside.safetensors"}, "outside its folder"),
        ({"counts": 4}, 'no file name for tensor "counts"'),
        ({"counts": "absent.safetensors"}, "absent.safetensors is missing"),
        ({"ghost": shard(1)}, f'"ghost" in {shard(1)}, which does not hold it'),
        ({"layers.0.weight": shard(2), "layers.0.bias": shard(1)}, f"but {shard(2)} holds it"),
    ],
)
def test_bad_index(refused, sharded, change, message):
    index = json.loads((sharded / INDEX).read_text())
    index["weight_map"].update(change)
    (sharded / INDEX).write_text(json.dumps(index))
    refused(sharded, message)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (INDEX, b'{\n"weight_map": {\n"a": "b",\n}}', "line 4"),
        (INDEX, b'{"weight_map": {"a": "b",\n"a": "c"}}', "line 2: duplicate"),
        (INDEX, b'{"metadata": {}}', 'no "weight_map"'),
        (INDEX, "{}".encode("utf-16"), "Save it as UTF-8"),
        (INDEX, None, "index (model.safetensors.index.json) is missing"),
        (shard(3), None, f"{shard(3)} is missing"),
        (shard(3), LFS_POINTER, f"{shard(3)} is a Git LFS pointer"),
        (shard(3), file_bytes({"x": entry(0, 1)}, 1), 'does not list tensor "x"'),
        (shard(3), file_bytes({"layers.0.bias": entry(0, 1)}, 1), "in another shard too"),
        ("model.safetensors", file_bytes({"x": entry(0, 1)}, 1), "holds both"),
        ("config.json", b'{\n"a": 1 // note\n}', "config.json, line 2"),
    ],
)
def test_bad_folder(refused, sharded, name, content, message):
    if content is None:
        (sharded / name).unlink()
    else:
        (sharded / name).write_bytes(content)
    refused(sharded, message)


def test_several_files_without_an_index(refused, out):
    for name in "a", "b":
        save_file({name: torch.ones(1)}, out / f"{name}.safetensors")
    refused(out, "2 safetensors files and no index")


def test_files_as_editors_save_them(sv, report, sharded, tmp_path):
    config = '{\r\n"name": "é", "limit": Infinity\r\n}\r\n'
    index = (sharded / INDEX).read_text().replace("\n", "\r\n\r\n")
    (sharded / INDEX).write_bytes(index.encode("utf-8-sig"))
    (sharded / "config.json").write_bytes(config.encode("utf-8-sig"))
    (sharded / f"._{INDEX}").write_bytes(b"left by macOS")
    sv("import", sharded, tmp_path / "store")
    assert report("digest", tmp_path / "store") == digests(weights())
    values = {v["name"]: v["value"] for v in report("show", tmp_path / "store")["values"]}
    assert values["hf.config"] == config


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_other_formats_are_recognised(refused, out, tmp_path):
    torch.save(weights(), tmp_path / "zip.safetensors")
    refused(tmp_path / "zip.safetensors", "torch.save")
    (tmp_path / "old").write_bytes(pickle.dumps([1, 2, 3]))
    refused(tmp_path / "old", "pickle")
    dcp.save(weights(), checkpoint_id=tmp_path / "dcp")
    refused(tmp_path / "dcp", "DCP")
    (out / "latest").write_text("global_step5")
    refused(out, "DeepSpeed")

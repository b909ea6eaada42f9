"""Tensors and files for the tests of the command line."""

import hashlib
import json
import struct

import torch
from safetensors.torch import load_file


def weights(seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {
        "layers.0.weight": torch.randn(700, 1000, generator=generator),
        "layers.0.bias": torch.randn(700, generator=generator),
        "layers.1.weight": torch.randn(300, 257, generator=generator).bfloat16(),
        "counts": torch.randint(1 << 40, (3, 5), generator=generator),
    }


def raw(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def digests(tensors):
    return {name: hashlib.sha256(raw(tensor)).hexdigest() for name, tensor in tensors.items()}


def assert_identical(got, wanted):
    def describe(tensors):
        return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}

    assert describe(got) == describe(wanted)
    assert digests(got) == digests(wanted)


def load_folder(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def snapshot(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def entry(begin, end, dtype="U8", shape=None):
    shape = [end - begin] if shape is None else shape
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def file_bytes(header, data_size=0):
    """A safetensors file from a header that may be wrong in any way."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"\x01" * data_size


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)

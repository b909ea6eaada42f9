"""Packs with parity, checked by docs/format.md alone."""

import functools
import hashlib
import io
import operator

import numpy as np
from safetensors.numpy import save_file


def uint(stream):
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 | uint(stream) << 7


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def times(a, b):
    return 0 if b == 0 else (a if b & 1 else 0) ^ times(a << 1 ^ (0x11D if a > 127 else 0), b >> 1)


def divided(unit, divisor):
    return np.argsort([times(quotient, divisor) for quotient in range(256)])[list(unit)]


def test_stripes_are_as_specified(run_stepvault, tmp_path):
    save_file({"w": np.random.default_rng(0).random(6000, np.float32)}, tmp_path / "x.safetensors")
    run_stepvault("protect", tmp_path / "striped", "--parity", "4+2")
    for store in "striped", "plain":
        run_stepvault("import", tmp_path / "x.safetensors", tmp_path / store)
    (path,) = tmp_path.glob("striped/packs/*.stripes")
    stream = io.BytesIO(path.read_bytes())
    assert stream.read(25) == b"SVLTSTRP\x01" + bytes.fromhex(path.stem)
    data, spare, size, rows, offset, row_size = (uint(stream) for _ in range(6))
    assert (data, spare, rows, offset) == (4, 2, 1, 0)
    units = [path.with_suffix(f".{i}.pack").read_bytes() for i in range(data + spare)]
    assert {len(unit) for unit in units} == {-(-row_size // (data * 4096)) * 4096}
    assert [int.from_bytes(stream.read(4), "little") for _ in units] == list(map(crc32c, units))
    assert stream.read() == hashlib.sha256(path.read_bytes()[:-32]).digest()
    assert b"".join(units)[:size] == next(tmp_path.glob("plain/packs/*.pack")).read_bytes()
    for i in range(data, data + spare):
        terms = (divided(units[j], i ^ j) for j in range(data))
        assert list(functools.reduce(operator.xor, terms)) == list(units[i])

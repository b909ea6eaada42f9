"""Reads and verifies a store, going by docs/format.md and docs/codecs.md alone.

Usage: python spec_reader.py STORE    prints the SHA-256 of each tensor of `latest`
"""

import hashlib
import io
import itertools
import json
import math
import struct
import sys
from collections import Counter
from pathlib import Path

import lz4.block
import numpy as np
import xxhash

DTYPE_SIZES = [1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1, 1, 1, 1, 4, 8, 16]
CHUNK_BYTES, LEAF_BYTES = 2 << 20, 32768
ALTERNATE, ZEROS = 1, 2


class DamageError(Exception):
    pass


def require(condition, what):
    if not condition:
        raise DamageError(what)


def sha256(data):
    return hashlib.sha256(data).digest()


class Fields(io.BytesIO):
    def take(self, size):
        data = self.read(size)
        require(len(data) == size, "too few bytes")
        return data

    def uint(self):
        byte = self.take(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * self.uint()

    def real(self):
        return struct.unpack("<d", self.take(8))[0]

    def blob(self):
        return self.take(self.uint())

    def text(self):
        return self.blob().decode()

    def list(self, item):
        return [item() for _ in range(self.uint())]

    def uints(self):
        return self.list(self.uint)

    def id(self):
        return self.take(32)

    def named(self, **kinds):
        return {name: getattr(self, kind)() for name, kind in kinds.items()}

    def array(self, size):
        return np.frombuffer(self.take(size), np.uint8)

    def planes(self, planes, count):
        numbers = np.zeros(count, np.uint8)
        for plane in range(planes):
            bits = np.unpackbits(self.array((count + 7) // 8), bitorder="little")
            require(not bits[count:].any(), "unused bits are set")
            numbers |= bits[:count] << plane
        return numbers

    def end(self):
        require(not self.read(), "too many bytes")


def decode_tiered(stored, size):
    fields = Fields(stored)
    width, rotation, plain_bits, has_offsets, tier_count = fields.take(5)
    counts, tiers = [size // width], []
    for _ in range(tier_count):
        bits, escapes = struct.unpack("<BH", fields.take(3))
        tiers.append((bits, fields.array(2**bits - 1)))
        counts.append(escapes)
    fields.take(1)
    require(not np.bitwise_xor.reduce(list(stored[: fields.tell()])), "header parity")
    n = counts[0]
    rest = fields.array(n * (width - 1)).reshape(n, width - 1)
    plain = fields.planes(plain_bits, n)
    offsets = fields.array((n + 127) // 128 * has_offsets)
    codes = [fields.planes(bits, counts[tier]) for tier, (bits, _) in enumerate(tiers)]
    symbols = fields.array(counts[-1])
    fields.end()
    for (_, palette), code in reversed(list(zip(tiers, codes, strict=True))):
        escaped, symbols = symbols, np.append(palette, np.uint8(0))[code]
        require((code == len(palette)).sum() == len(escaped), "number of escapes")
        symbols[code == len(palette)] = escaped
    if has_offsets:
        symbols += offsets.repeat(128)[:n]
    symbols = (symbols << plain_bits | symbols >> 8 - plain_bits) ^ plain
    elements = np.column_stack([rest, symbols]).view(f"<u{width}")
    return (elements >> rotation | elements << 8 * width - rotation).tobytes()


def decode_leaf(codec, stored, size):
    if codec == 0 and len(stored) == size:
        return stored
    if codec == 1 and not stored:
        return bytes(size)
    require(codec in (2, 3) and len(stored) < size, "codec or stored length")
    if codec == 3:
        return decode_tiered(stored, size)
    require(xxhash.xxh32_intdigest(stored[:-4]).to_bytes(4, "little") == stored[-4:], "XXH32")
    return lz4.block.decompress(stored[:-4], size)


def chunks_of(box):
    """A box is a view of a tensor, with one more axis for the bytes of an element."""
    if box.size <= CHUNK_BYTES:
        return [box]
    axis = max(a for a in range(box.ndim - 1) if math.prod(box.shape[a:]) > CHUNK_BYTES)
    rows = CHUNK_BYTES // math.prod(box.shape[axis + 1 :])
    return [
        box[before][start : start + rows]
        for before in np.ndindex(box.shape[:axis])
        for start in range(0, box.shape[axis], rows)
    ]


def strips_of(chunk):
    shape = chunk.shape
    axes = [k for k in range(chunk.ndim - 1) if shape[k] >= 8 and math.prod(shape[k:]) >= 512]
    if chunk.size <= LEAF_BYTES or not axes:
        return [chunk]
    return np.split(chunk, [s * shape[axes[-1]] // 8 for s in range(1, 8)], axes[-1])


class Store:
    def __init__(self, path):
        self.path = Path(path)
        self.codecs = Counter()
        self.entries = []
        previous = "0" * 64
        last = max(int(file.name[:12]) for file in self.path.glob("log/*/[0-9]*"))
        for number in range(last + 1):
            lines = self.either_twin(
                f"log/{number // 128:010}/{number:012}",
                lambda data: data[-65:] == sha256(data[:-65]).hex().encode() + b"\n",
            )
            entry = json.loads(lines[:-65])
            require(entry["format"] == 1, "format version")
            require((entry["sequence"], entry["previous"]) == (number, previous), "the log's chain")
            previous = lines[-65:-1].decode()
            self.entries.append(entry)

    def either_twin(self, name, is_intact):
        for file in (self.path / name, self.path / f"{name}.copy"):
            if file.exists() and is_intact(data := file.read_bytes()):
                return data
        raise DamageError(name)

    def is_kept(self, number):
        collected = self.entries[-1].get("standing", {}).get("collected", 0)
        return number > collected or number in dict(self.entries[collected]["details"]["kept"])

    def line(self):
        """The current line of history, newest first."""
        number = self.entries[-1]["latest"]
        while number:
            if self.is_kept(number):
                yield self.entries[number]["checkpoint"]
            number = self.entries[number]["checkpoint"]["parent_sequence"]

    def manifest(self, digest, kind):
        name = f"manifests/{digest.hex()}.{kind}"
        fields = Fields(self.either_twin(name, lambda data: sha256(data) == digest))
        require(fields.take(8) == f"SVLT{kind.upper()}".encode() and fields.uint() == 1, name)
        fields.take(16)
        return fields

    def part(self, digest):
        fields, packs = self.manifest(digest, "part"), []

        def chunk():
            identity, pack = fields.id(), fields.uint()
            if pack == len(packs):
                packs.append(fields.take(16).hex())
            return identity, packs[pack], fields.uint(), fields.uint(), fields.uint()

        chunks = fields.list(chunk)
        fields.end()
        return chunks

    def locate(self, pack, offset, size):
        if (file := self.path / "packs" / f"{pack}.pack").exists():
            return file, offset
        for number in itertools.count():
            data = self.either_twin(
                f"packs/{pack}.{number}.moved", lambda data: data[-32:] == sha256(data[:-32])
            )
            fields = Fields(data[:-32])
            require(fields.take(8) == b"SVLTMOVE" and fields.uint() == 1, f"a map of {pack}")
            file, position = self.path / "packs" / f"{fields.take(16).hex()}.pack", 0
            require(fields.take(16).hex() == pack, f"a map of {pack}")
            for _ in range(fields.uint()):
                start, length = fields.uint(), fields.uint()
                if start <= offset and offset + size <= start + length and file.exists():
                    return file, position + offset - start
                position += length
        raise DamageError(pack)

    def chunk(self, identity, pack, offset, record_bytes, chunk_bytes):
        path, offset = self.locate(pack, offset, record_bytes)
        with open(path, "rb") as file:
            file.seek(offset)
            record = Fields(file.read(record_bytes))
        sizes = [min(LEAF_BYTES, chunk_bytes - at) for at in range(0, chunk_bytes, LEAF_BYTES)]
        words = struct.unpack(f"<{len(sizes)}I", record.take(4 * len(sizes)))
        listed = record.take(32 * len(sizes)) if len(sizes) > 1 else None
        self.codecs.update(word >> 24 for word in words)
        leaves = [
            decode_leaf(word >> 24, record.take(word & 0xFFFFFF), size)
            for word, size in zip(words, sizes, strict=True)
        ]
        record.end()
        digests = b"".join(map(sha256, leaves))
        require(listed in (None, digests), f"a leaf's hash in {pack}")
        require(sha256(struct.pack("<BI", 1, chunk_bytes) + digests) == identity, f"id in {pack}")
        return Fields(b"".join(leaves))

    def fill(self, box, part, first_chunk):
        for index, chunk in enumerate(chunks_of(box), first_chunk):
            data = self.chunk(*part[index])
            for strip in strips_of(chunk):
                strip[...] = data.array(strip.size).reshape(strip.shape)
            data.end()

    def tensor(self, root, parts):
        about = root.named(name="text", role="uint", parameter="text", layout="text")
        about |= root.named(owner="uint", dtype="uint", shape="uints")
        about |= root.named(nonfinite="uint", max_magnitude="real", sum_of_squares="real")
        data = np.zeros([*about["shape"], DTYPE_SIZES[about["dtype"]]], np.uint8)
        covered, alternates = np.zeros(about["shape"], np.uint8), []
        for _ in range(root.uint()):
            flags, offset = root.uint(), [root.uint() for _ in about["shape"]]
            where = tuple(slice(start, start + root.uint()) for start in offset)
            holders, part, first_chunk = root.uints(), root.uint(), root.uint()
            box = data[where]
            if flags & ALTERNATE:
                alternates.append((holders, box := np.zeros_like(box)))
            else:
                covered[where] += 1
            if not flags & ZEROS:
                self.fill(box, parts[part], first_chunk)
        require((covered == 1).all(), f"the pieces of {about['name']} do not cover it")
        return about | {"bytes": data.tobytes(), "alternates": alternates}

    def checkpoint(self, identity):
        root = self.manifest(bytes.fromhex(identity), "root")

        def signed():
            return (root.uint() + 2**63) % 2**64 - 2**63

        def value():
            about = root.named(name="text", role="uint", parameter="text")
            about |= root.named(per_rank="uint", holders="uints")
            payloads = [type(None), lambda: root.uint() == 1, signed, root.real, root.text]
            return about | {"value": [*payloads, root.blob][root.uint()]()}

        about = root.named(step="uint", parent="id", generation="uint", ranks="uint")
        about["metrics"] = dict(root.list(lambda: (root.text(), root.real())))
        about["values"] = root.list(value)
        parts = root.list(lambda: self.part(root.id()))
        about["tensors"] = root.list(lambda: self.tensor(root, parts))
        root.end()
        return about

    def latest(self):
        return self.checkpoint(next(self.line())["id"])


def digests(checkpoint):
    return {tensor["name"]: sha256(tensor["bytes"]).hex() for tensor in checkpoint["tensors"]}


if __name__ == "__main__":
    print(json.dumps(digests(Store(sys.argv[1]).latest()), indent=2))

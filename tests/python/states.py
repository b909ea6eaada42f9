"""States, and exact comparisons of them, for the package's tests."""

import math
from collections import deque

import numpy as np
import torch
from torch import nn


def assert_same(got, want, path="state"):
    """Equal in type and, bit for bit, in value."""
    assert type(got) is type(want), path
    if isinstance(want, torch.Tensor):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), path
        assert torch.equal(bytes_of(got), bytes_of(want)), path
    elif isinstance(want, np.ndarray | np.generic):
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes()), (
            path
        )
    elif isinstance(want, dict):
        assert list(map(repr, got)) == list(map(repr, want)), path
        for key in want:
            assert_same(got[key], want[key], f"{path}.{key}")
    elif isinstance(want, list | tuple | deque):
        for index, (one, other) in enumerate(zip(got, want, strict=True)):
            assert_same(one, other, f"{path}.{index}")
    elif isinstance(want, float):
        assert (math.isnan(got) and math.isnan(want)) or got.hex() == want.hex(), path
    else:
        assert got == want, path


def bytes_of(tensor):
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return dense.flatten().view(torch.uint8)


def small_model(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 11), nn.LayerNorm(11), nn.Dropout(0.2), nn.Linear(11, 3))


def train_step(model, optimizer, inputs=None):
    inputs = torch.randn(8, 6) if inputs is None else inputs

    def closure():
        optimizer.zero_grad()
        loss = (model(inputs.to(next(model.parameters()).dtype)) - 1).square().mean()
        loss.backward()
        return loss

    return float(optimizer.step(closure).detach())


def trained(seed, steps=2, **options):
    model = small_model(seed)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    for _ in range(steps):
        train_step(model, optimizer)
    return {"model": model, "optim": optimizer}


def damage(paths):
    """Flips bytes all through each file."""
    assert paths
    for path in paths:
        data = bytearray(path.read_bytes())
        data[::16] = bytes(byte ^ 0xFF for byte in data[::16])
        path.chmod(0o644)
        path.write_bytes(data)


def packs(folder):
    return set(folder.rglob("*.pack"))

"""Which boxes of its logical tensor a DTensor's local tensor holds."""

import functools
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from .errors import InvalidError

Runs = tuple[range, ...]  # the global indices along one axis, in local order
Box = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]  # offset, local offset, extent


def is_dtensor(value: object) -> bool:
    # Importing the module is slow, and until someone has, no DTensor exists.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def local_of(tensor: Any) -> torch.Tensor:
    """The tensor that has the memory."""
    local: torch.Tensor = getattr(tensor, "_local_tensor", tensor)
    if type(local).__name__ == "AsyncCollectiveTensor":
        local = local.wait()  # type: ignore[attr-defined]
    return local


def boxes_of(tensor: Any) -> tuple[Box, ...]:
    """Empty on a rank outside the mesh. An empty shard is one empty box."""
    mesh = tensor.device_mesh
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return ()
    local_shape, boxes = _cut(tensor.shape, tensor.placements, mesh.shape, tuple(coordinate))
    if local_shape != tensor._local_tensor.shape and (
        all(local_shape) or tensor._local_tensor.numel()
    ):
        raise InvalidError(
            f"its local tensor has shape {list(tensor._local_tensor.shape)}, but its placements "
            f"give {list(local_shape)}. For uneven shards, give DTensor.from_local the shape."
        )
    return boxes


def empty_like(weight: Any, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A DTensor of as many axes as `weight`, sharded like it on those of the same length."""
    from torch.distributed.tensor import Replicate, empty

    if weight.shape == tuple(shape):
        return torch.empty_like(weight, dtype=dtype)
    placements = [
        Replicate() if hasattr(p, "dim") and shape[p.dim] != weight.shape[p.dim] else p
        for p in weight.placements
    ]
    return empty(tuple(shape), dtype=dtype, device_mesh=weight.device_mesh, placements=placements)


@functools.lru_cache(maxsize=4096)
def _cut(
    shape: Sequence[int],
    placements: Sequence[Any],
    mesh_shape: Sequence[int],
    coordinate: Sequence[int],
) -> tuple[tuple[int, ...], tuple[Box, ...]]:
    axes: list[Runs] = [(range(length),) for length in shape]
    for placement, ranks, rank in zip(placements, mesh_shape, coordinate, strict=True):
        kind = type(placement).__name__
        if kind in ("Shard", "_StridedShard"):
            # A strided shard is cut as if `split_factor` ranks had already divided the axis.
            runs = axes[placement.dim]
            whole, factor = range(_length(runs)), getattr(placement, "split_factor", 1)
            held = (_chunk(_chunk(whole, factor, i), ranks, rank) for i in range(factor))
            axes[placement.dim] = _select(runs, held)
        elif kind != "Replicate":
            raise InvalidError(
                f"its placement {placement!r} is not a part of the tensor's value. "
                "Use redistribute() to make it Shard or Replicate."
            )
    local_shape = tuple(map(_length, axes))
    if not all(local_shape):
        zeros = (0,) * len(shape)
        return local_shape, ((zeros, zeros, local_shape),)
    placed = [
        zip(runs, itertools.accumulate(map(len, runs), initial=0), strict=False) for runs in axes
    ]
    return local_shape, tuple(
        (
            tuple(run.start for run, _ in box),
            tuple(start for _, start in box),
            tuple(len(run) for run, _ in box),
        )
        for box in itertools.product(*placed)
    )


def _length(runs: Runs) -> int:
    return sum(map(len, runs))


def _chunk(whole: range, count: int, index: int) -> range:
    size = -(-len(whole) // count)
    return whole[size * index : size * (index + 1)]


def _select(runs: Runs, positions: Iterable[range]) -> Runs:
    selected: list[range] = []
    for wanted in positions:
        passed = 0
        for run in runs:
            part = run[max(wanted.start - passed, 0) : max(wanted.stop - passed, 0)]
            passed += len(run)
            if part and selected and selected[-1].stop == part.start:
                selected[-1] = range(selected[-1].start, part.stop)
            elif part:
                selected.append(part)
    return tuple(selected)

"""Which of a state's tensors are local parts of logical ones, and what follows them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

Shape = tuple[int, ...]


class Whole(NamedTuple):
    """A logical tensor. Its name is that of the memory, and then `suffix`."""

    suffix: str
    shape: Shape
    rule: str


class Part(NamedTuple):
    """As sv_layout_part."""

    whole: Whole
    offset: Shape
    extent: Shape
    start: int
    strides: Shape
    load_only: bool


@dataclass(frozen=True)
class Local:
    """What memory of `shape` holds: parts of one tensor or, if `flat`, of several."""

    shape: Shape
    wholes: tuple[Whole, ...]
    parts: tuple[Part, ...]
    flat: bool

    def keys(self) -> list[str]:
        """Those of the dict that a flat buffer is stored as."""
        return [whole.suffix[1:] for whole in self.wholes]

    def boxes(self, memory: Tensor) -> Iterator[tuple[Part, Tensor]]:
        memory = memory.detach()
        for part in self.parts:
            if not all(part.extent):
                yield part, memory.new_empty(part.extent)
                continue
            if self.flat:
                strides = [stride * memory.stride(0) for stride in part.strides]
                skipped = part.start * memory.stride(0)
            else:
                strides = list(memory.stride())
                skipped = int(np.dot(np.unravel_index(part.start, self.shape), strides))
            yield part, memory.as_strided(part.extent, strides, memory.storage_offset() + skipped)


class Splits:
    def __init__(self) -> None:
        self.locals: dict[str, Local] = {}
        self.buffers: dict[str, Local] = {}  # the flat ones that were added, followers included
        self._leaders: dict[str, str] = {}

    def follow(self, name: str, parameter: str | None) -> None:
        """Tensors at or just under `name` are split like `parameter`, if they have its shape."""
        if parameter:
            self._leaders[name] = parameter

    def of(self, name: str | None) -> Local | None:
        # A moment follows a master, which follows a weight.
        for _ in range(3):
            if name is None or name in self.locals:
                break
            name = self._leaders.get(name) or self._leaders.get(name.rpartition(".")[0])
        return None if name is None else self.locals.get(name)

    def claim(self, name: str, tensor: Tensor) -> Local | None:
        """How a tensor that is being added is split, if it is."""
        local = self.of(name)
        if local is None or local.shape != tensor.shape:
            return None
        if local.flat:
            self.buffers[name] = local
        return local

    def local_shape(self, name: str, stored: Shape) -> Shape:
        """The shape that this rank holds of a stored tensor."""
        local = self.of(name)
        return (
            local.shape if local and not local.flat and local.wholes[0].shape == stored else stored
        )

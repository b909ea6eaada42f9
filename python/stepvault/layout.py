"""Entries of a state that are split over ranks by hand, as in Megatron-style code.

    rules = {"*.up.weight": "tp(0)", "*.down.weight": "tp(1)", "*": "replicated"}
    state = {"model": Parallel(model, rules, Grid(dp=2, tp=4)), "optim": optimizer}

The library works out the geometry. docs/resharding.md lists the rules.
"""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from torch import Tensor, nn

from ._dtensor import is_dtensor
from ._modules import ModuleState, identity
from ._native import CData, c_text, check, ffi, lib, new_handle, text
from ._splits import Local, Part, Shape, Splits, Whole
from ._tree import join
from .errors import InvalidError
from .grid import Grid, Tensors, whole

__all__ = ["Flat", "Grid", "Parallel", "Rules", "Split"]

# The text of a rules file, its path, or a dict from globs to rules.
Rules: TypeAlias = str | os.PathLike[str] | Mapping[str, str]


class Split:
    """This rank's part of a logical tensor. `shape` is the logical one; it is needed only if the
    rule pads or splits unevenly, and has no `size=`."""

    def __init__(
        self, tensor: Tensor, rule: str, grid: Grid, shape: Sequence[int] | None = None
    ) -> None:
        self.tensor, self.rule, self.grid = tensor, rule, grid
        self.shape = None if shape is None else tuple(shape)

    def register(self, name: str, splits: Splits) -> Tensor:
        """Notes how the entry `name` is split, and returns its memory."""
        if not isinstance(self.tensor, Tensor) or is_dtensor(self.tensor):
            raise InvalidError(f"{name!r}: a rule splits a plain tensor, not {type(self.tensor)}")
        local = splits.locals[name] = self._local(name)
        if self.tensor.shape != local.shape:
            raise InvalidError(
                f"{name!r}: it has shape {list(self.tensor.shape)}, "
                f"but its layout gives this rank {list(local.shape)}"
            )
        return self.tensor

    def _local(self, name: str) -> Local:
        return _single(self.grid, name, self.rule, self.tensor.shape, self.shape)


class Flat:
    """The plan of a ZeRO buffer: this rank's local tensors, flattened, joined and cut into `parts`
    (by default dp), of which it holds `part`. `parameters` maps the model's names to logical shapes
    and rules, in the buffer's order.

    Each parameter starts at a multiple of `parameter_align` elements, and a part's length, `size`,
    is a multiple of `part_align`. With `per_parameter`, each parameter is cut on its own.
    `offsets` says where each starts in the whole buffer or, with `per_parameter`, in a part.
    """

    def __init__(
        self,
        parameters: Mapping[str, tuple[Sequence[int], str]],
        grid: Grid,
        *,
        parts: int | None = None,
        part: int | None = None,
        parameter_align: int = 1,
        part_align: int = 1,
        per_parameter: bool = False,
    ) -> None:
        if parts not in (None, 1) and part is None:
            raise InvalidError("with parts=, give this rank's part= too")
        if parts is None:
            parts, part = grid.dp, grid.dp_rank if part is None else part
        plan = {
            "parts": whole(parts, "parts", 1),
            "part": whole(part or 0, "part"),
            "parameter_align": whole(parameter_align, "parameter_align", 1),
            "part_align": whole(part_align, "part_align", 1),
            "per_parameter": per_parameter,
        }
        wholes = [Whole(f".{key}", tuple(shape), rule) for key, (shape, rule) in parameters.items()]
        found, self.size, offsets = _cut(grid, list(parameters), wholes, plan)
        self.offsets = dict(zip(parameters, offsets, strict=True))
        self._grid, self._local = grid, Local((self.size,), tuple(wholes), found, flat=True)

    def holding(self, buffer: Tensor) -> Split:
        """An entry for the state. It is stored as a dict of the logical tensors."""
        return _Buffer(buffer, self._grid, self._local)


class _Buffer(Split):
    def __init__(self, buffer: Tensor, grid: Grid, local: Local) -> None:
        super().__init__(buffer, "", grid)
        self._planned = local

    def _local(self, name: str) -> Local:
        return self._planned


class Parallel:
    """A module whose tensors are local parts; or a list of them, one for each virtual stage.

    Every key of its state_dict must match a glob of `rules`. Local layer and expert numbers become
    the model's, unless `renumber` is false because they already are. `ties` maps a key to the one
    that it is tied to, whose name and rule it takes.
    """

    def __init__(
        self,
        module: nn.Module | Sequence[nn.Module],
        rules: Rules,
        grid: Grid,
        *,
        ties: Mapping[str, str] | None = None,
        renumber: bool = True,
    ) -> None:
        self.module, self.grid = module, grid
        self._rules, self._ties, self._renumber = parse_rules(rules), dict(ties or {}), renumber
        self._chunks = [(module, grid)] if isinstance(module, nn.Module) else _runs(module, grid)

    def register(self, name: str, splits: Splits) -> "ParallelState":
        """Notes how each tensor is split, and returns them under the model's names."""
        state = ParallelState()
        for module, numbering in self._chunks:
            chunk = ModuleState(module)
            keys = [self._ties.get(key, key) for key in chunk.names]
            rules = [self._rule_for(name, key) for key in keys]
            if self._renumber:
                keys = list(map(numbering.logical_name, keys, rules))
            state.add(chunk, keys)
            for key, rule, entry in zip(keys, rules, chunk.entries.values(), strict=True):
                if isinstance(entry, Tensor) and not key.endswith("_extra_state"):
                    Split(entry, rule, self.grid).register(join(name, key), splits)
        return state

    def _rule_for(self, name: str, key: str) -> str:
        rule = lib.sv_rules_find(self._rules, c_text(key, "the key"))
        if not rule:
            raise InvalidError(
                f"{name!r}: no rule matches its key {key!r}. If all ranks hold the whole of what "
                "is left, end the rules with the line: * replicated"
            )
        return text(rule)


class ParallelState:
    """Stands in for a ModuleState."""

    def __init__(self) -> None:
        self.entries: dict[str, Any] = {}
        self.names: list[str] = []
        self._flags: list[bool] = []
        self._chunks: list[tuple[ModuleState, list[str]]] = []

    def add(self, chunk: ModuleState, names: list[str]) -> None:
        self._chunks.append((chunk, names))
        for name, entry, flag in zip(
            names, chunk.entries.values(), chunk.weight_flags(), strict=True
        ):
            if name not in self.entries:
                self.entries[name] = entry
                self.names.append(name)
                self._flags.append(flag)
            elif not isinstance(entry, Tensor) or identity(entry) != identity(self.entries[name]):
                raise InvalidError(f"two entries on this rank are {name!r}, but are not one tensor")

    def weight_flags(self) -> list[bool]:
        return self._flags

    def needs_load_call(self) -> bool:
        return any(chunk.needs_load_call() for chunk, _ in self._chunks)

    def load(self) -> None:
        for chunk, names in self._chunks:
            chunk.entries.update(
                zip(list(chunk.entries), map(self.entries.get, names), strict=True)
            )
            chunk.load()


def module_state(
    item: nn.Module | Parallel, name: str, splits: Splits
) -> ModuleState | ParallelState:
    return item.register(name, splits) if isinstance(item, Parallel) else ModuleState(item)


def parse_rules(rules: Rules) -> CData:
    """An sv_rules."""
    if isinstance(rules, os.PathLike):
        handle = new_handle("sv_rules", lib.sv_rules_read, c_text(os.fspath(rules), "the path"))
    else:
        if not isinstance(rules, str):
            rules = "\n".join(f"{glob} {rule or 'replicated'}" for glob, rule in rules.items())
        elif len(rules.split()) == 1:
            raise InvalidError(f"a str is the text of the rules. For a file, give Path({rules!r}).")
        data = c_text(rules, "the rules")
        handle = new_handle("sv_rules", lib.sv_rules_parse, data, len(data), b"the rules")
    return ffi.gc(handle, lib.sv_rules_free)


def _runs(modules: Sequence[nn.Module], grid: Grid) -> list[tuple[nn.Module, Grid]]:
    """Each numbers its layers from 0, like a stage of a pipeline with that many more stages."""
    if len(modules) != grid.virtual_stages:
        raise InvalidError(f"{len(modules)} modules, but {grid.virtual_stages} virtual stages")
    shared: dict[str, Any] = {"ep": grid.ep, "ep_rank": grid.ep_rank}
    shared |= {"pp": grid.pp * len(modules), "stage_layers": grid.stage_layers}
    return [
        (module, Grid(pp_rank=index * grid.pp + grid.pp_rank, **shared))
        for index, module in enumerate(modules)
    ]


@functools.lru_cache(maxsize=65536)
def _single(grid: Grid, name: str, rule: str, local: Shape, shape: Shape | None) -> Local:
    logical = Whole("", grid.logical_shape(name, local, rule) if shape is None else shape, rule)
    parts = _cut(grid, [name], [logical], {})[0]
    return Local(grid.local_shape(logical.shape, rule), (logical,), parts, flat=False)


def _cut(
    grid: Grid, names: list[str], wholes: list[Whole], plan: dict[str, int]
) -> tuple[tuple[Part, ...], int, list[int]]:
    """This rank's parts, the size of its memory, and each tensor's offset."""
    tensors = Tensors([(name, w.shape, w.rule) for name, w in zip(names, wholes, strict=True)])
    flat = ffi.new("sv_flat *", plan | {"parameters": tensors.rows, "parameter_count": len(wholes)})
    size, offsets = ffi.new("uint64_t *"), ffi.new("uint64_t[]", len(wholes))
    check(lib.sv_flat_size(grid.handle, flat, size, offsets))
    found, count = ffi.new("sv_layout_part **"), ffi.new("size_t *")
    check(lib.sv_layout_parts(grid.handle, flat, found, count))
    with ffi.gc(found[0], lib.sv_layout_parts_free):
        parts = tuple(_part(found[0][index], wholes) for index in range(count[0]))
    return parts, size[0], list(offsets)


def _part(part: CData, wholes: list[Whole]) -> Part:
    logical = wholes[part.parameter]
    offset, extent, strides = (
        tuple(field[0 : len(logical.shape)]) for field in (part.offset, part.extent, part.strides)
    )
    return Part(logical, offset, extent, part.start, strides, part.load_only)

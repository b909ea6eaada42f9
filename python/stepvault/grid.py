"""The degrees of parallelism, and one rank's place among them."""

import operator
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist

from ._native import CData, c_text, check, ffi, lib, text
from .errors import InvalidError


class Grid:
    """Give `rank`, of dp * tp * pp with tp varying fastest, or the coordinates `dp_rank` and so on.
    With neither, it is this process's rank. `ep` adds no ranks: it divides `dp`.

    Each stage holds `virtual_stages` interleaved runs of layers. `stage_layers` gives the length of
    every run, in the model's order; without it they are balanced.
    """

    def __init__(
        self,
        *,
        dp: int = 1,
        tp: int = 1,
        pp: int = 1,
        ep: int = 1,
        rank: int | None = None,
        dp_rank: int | None = None,
        tp_rank: int | None = None,
        pp_rank: int | None = None,
        ep_rank: int | None = None,
        virtual_stages: int = 1,
        stage_layers: Sequence[int] | None = None,
    ) -> None:
        degrees = {"dp": dp, "tp": tp, "pp": pp, "ep": ep, "virtual_stages": virtual_stages}
        self.dp, self.tp, self.pp, self.ep, self.virtual_stages = degrees.values()
        self.handle = c = ffi.new("sv_grid *", {k: whole(v, k, 1) for k, v in degrees.items()})
        self.stage_layers = stage_layers
        if stage_layers is not None:
            if len(stage_layers) != pp * virtual_stages:
                raise InvalidError(f"stage_layers needs {pp * virtual_stages} numbers, one a run")
            counts = [whole(count, "stage_layers") for count in stage_layers]
            c.stage_layers = self._stage_layers = ffi.new("uint64_t[]", counts)

        given = {"dp": dp_rank, "tp": tp_rank, "pp": pp_rank, "ep": ep_rank}
        if all(coordinate is None for coordinate in given.values()):
            check(lib.sv_grid_place(c, self._own_rank() if rank is None else whole(rank, "rank")))
        elif rank is not None:
            raise InvalidError("give either rank or the coordinates, not both")
        else:
            for axis, coordinate in given.items():
                if coordinate is None and degrees[axis] > 1:
                    raise InvalidError(f"{axis} is {degrees[axis]}, so {axis}_rank is needed too")
                setattr(c, f"{axis}_rank", whole(coordinate or 0, f"{axis}_rank"))
            self.local_shape((), "")  # checks the coordinates
        self.dp_rank: int = c.dp_rank
        self.tp_rank: int = c.tp_rank
        self.pp_rank: int = c.pp_rank
        self.ep_rank: int = c.ep_rank

    def local_shape(self, shape: Sequence[int], rule: str) -> tuple[int, ...]:
        """What this rank allocates for a logical tensor, padding included."""
        out = ffi.new("uint64_t[]", len(shape))
        tensor = Tensors([(None, shape, rule)])
        check(lib.sv_layout_local_shape(self.handle, tensor.rows, out, ffi.NULL))
        return tuple(out)

    def layers(self, count: int) -> list[int]:
        """The model's numbers for the layers of this stage, in local order."""
        out, held = ffi.new("uint64_t[]", whole(count, "count")), ffi.new("uint64_t *")
        check(lib.sv_grid_layers(self.handle, count, out, held))
        return list(out[0 : held[0]])

    def experts(self, count: int) -> range:
        """The model's numbers for the experts of this rank."""
        out = ffi.new("uint64_t[2]")
        check(lib.sv_grid_experts(self.handle, whole(count, "count"), out, out + 1))
        return range(out[0], out[0] + out[1])

    def logical_shape(self, name: str, local: Sequence[int], rule: str) -> tuple[int, ...]:
        """The reverse of `local_shape`. Errors speak of `name`."""
        out, tensor = ffi.new("uint64_t[]", len(local)), Tensors([(name, local, rule)])
        check(lib.sv_layout_logical_shape(self.handle, tensor.rows, out))
        return tuple(out)

    def logical_name(self, name: str, rule: str) -> str:
        """`name` with the model's layer and expert numbers in place of this rank's."""
        out, tensor = ffi.new("char[]", lib.SV_MAX_NAME_BYTES + 1), Tensors([(name, (), rule)])
        check(lib.sv_layout_logical_name(self.handle, tensor.rows, out))
        return text(out)

    def _own_rank(self) -> int:
        ranks = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
        if ranks != self.dp * self.tp * self.pp:
            raise InvalidError(
                f"dp {self.dp}, tp {self.tp} and pp {self.pp} make {self.dp * self.tp * self.pp} "
                f"ranks, but this job has {ranks}. To describe another rank, give rank=."
            )
        return dist.get_rank() if ranks > 1 else 0


class Tensors:
    """An array of sv_tensor, from names, shapes and rules."""

    def __init__(self, entries: Sequence[tuple[str | None, Sequence[int], str]]) -> None:
        self.rows: CData = ffi.new("sv_tensor[]", len(entries))
        self._alive: list[CData] = []
        for row, (name, shape, rule) in zip(self.rows, entries, strict=True):
            if not isinstance(rule, str) or any(length < 0 for length in shape):
                raise InvalidError(f"expected a shape and a rule, not {shape!r} and {rule!r}")
            row.ndim = len(shape)
            row.shape = self._keep("uint64_t[]", list(shape))
            row.layout = self._keep("char[]", c_text(rule, "the rule"))
            if name is not None:
                row.name = self._keep("char[]", c_text(name, "the name"))

    def _keep(self, ctype: str, value: Any) -> CData:
        self._alive.append(ffi.new(ctype, value))
        return self._alive[-1]


def whole(number: Any, what: str, least: int = 0) -> int:
    """`number`, if it fits a C field of 32 bits."""
    if not hasattr(number, "__index__") or not least <= number < 2**32:
        raise InvalidError(f"{what} must be a whole number from {least} on, not {number!r}")
    return operator.index(number)

"""What one rank saves or loads, gathered for an sv_state. Tensors are described, never copied."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from . import _dtensor
from ._dtypes import DTYPE_CODES, PLAIN, ROLE_CODES, Label
from ._native import CData, c_text, check, ffi, lib
from ._splits import Local, Splits
from ._staging import Staging, is_reachable
from ._table import Table
from .errors import InvalidError

Value: TypeAlias = bool | int | float | str | bytes | None
ORDINARY = frozenset({Tensor, torch.nn.Parameter})
_STRIDED = torch.strided


class State:
    """Made anew for each save and load, so it never holds an address that has gone stale."""

    def __init__(self, loading: bool = False) -> None:
        self.loading = loading
        self.staging = Staging()
        self.splits = Splits()
        self.modules: list[torch.nn.Module] = []
        self.cut_from: dict[int, Tensor] = {}  # by row, the local tensor that it is a part of
        self.names: list[str] = []
        self.tensors: list[Tensor] = []
        self._labels: list[Label] = []
        self._boxes: dict[int, tuple[Sequence[int], Sequence[int]]] = {}
        self._values: list[tuple[str, Value, Label]] = []
        self.metrics: Mapping[str, Any] = {}
        # Shards that start at these addresses are copied in the background; `submit` lists them.
        self.deferrable: Collection[int] = ()
        self.deferred_rows: list[int] = []
        self.devices: list[int] = []  # the GPUs that have shards, after `submit`

    def add(self, name: str, tensor: Tensor, label: Label = PLAIN) -> None:
        """Adds a whole tensor, or this rank's part of a DTensor or of one listed in `splits`."""
        if type(tensor) not in ORDINARY and _dtensor.is_dtensor(tensor):
            self._add_dtensor(name, tensor, label)
        elif self.splits.locals and (local := self.splits.claim(name, tensor)):
            self._add_local(name, tensor, label, local)
        else:
            self._add_row(name, tensor, label)

    def add_box(
        self, name: str, box: Tensor, label: Label, shape: Sequence[int], offset: Sequence[int]
    ) -> None:
        """Adds `box` as the part at `offset` of a logical tensor of `shape`."""
        if not box.dim() == len(shape) == len(offset):
            raise refusal(name, f"a part has {box.dim()} axes, and the whole {len(shape)}")
        self._add_row(name, box, label)
        self._boxes[len(self.names) - 1] = shape, offset

    def set(self, name: str, value: Value, label: Label = PLAIN) -> None:
        self._values.append((name, value, label))

    def addressable(self, name: str, tensor: Tensor) -> Tensor:
        """`tensor` if the library can use its memory, and otherwise a staged copy."""
        usual = (
            type(tensor) in ORDINARY
            and (tensor.is_cpu or is_reachable(tensor))
            and tensor.layout is _STRIDED
            and tensor.dtype in DTYPE_CODES
            and not tensor.is_nested
            and (not tensor.storage_offset() or tensor.untyped_storage().nbytes())
        )
        if not usual and (reason := _unsupported(tensor)):
            raise refusal(name, reason)
        if (usual or is_reachable(tensor)) and not tensor.is_conj() and not tensor.is_neg():
            return tensor
        return self.staging.stage(tensor)

    def _add_row(self, name: str, tensor: Tensor, label: Label) -> None:
        self.tensors.append(self.addressable(name, tensor))
        self.names.append(name)
        self._labels.append(label)

    def _add_local(self, name: str, tensor: Tensor, label: Label, local: Local) -> None:
        if label.per_rank:
            raise refusal(name, "it is split over ranks, so it is not per-rank")
        for part, box in local.boxes(self.addressable(name, tensor)):
            suffix, shape, rule = part.whole
            own = label._replace(
                layout=rule, parameter=label.parameter and label.parameter + suffix
            )
            if self.loading or not part.load_only:
                self.cut_from[len(self.names)] = tensor
                self.add_box(name + suffix, box, own, shape, part.offset)

    def _add_dtensor(self, name: str, tensor: Tensor, label: Label) -> None:
        try:
            boxes = _dtensor.boxes_of(tensor)
        except InvalidError as cause:
            raise refusal(name, str(cause)) from None
        if label.per_rank:
            raise refusal(name, "a DTensor belongs to all ranks of its mesh, so it is not per-rank")
        local = self.addressable(name, _dtensor.local_of(tensor))
        for offset, starts, extent in boxes:
            box = local
            if not all(extent):
                box = local.new_empty(extent)
            elif len(boxes) > 1:
                box = local[tuple(slice(a, a + n) for a, n in zip(starts, extent, strict=True))]
            self.add_box(name, box, label, tensor.shape, offset)

    def submit(self, state: CData) -> None:
        """Replaces what the sv_state `state` holds."""
        lib.sv_state_clear(state)
        if self.names:
            table = self._shards()
            check(lib.sv_state_add(state, table.rows, len(self.names)))
        for name, value, label in self._values:
            _set_value(state, name, value, label)
        for name, number in self.metrics.items():
            check(lib.sv_state_set_metric(state, *_metric(name, number)))

    def finish_load(self) -> None:
        """Completes a load that has filled the shards."""
        self.staging.write_back()
        # Autograd did not see the library write.
        torch.autograd.graph.increment_version(self.tensors)

    def _shards(self) -> Table:
        tensors = self.tensors
        table = Table("sv_shard", len(tensors))
        table.column("tensor", "name")[:] = table.strings(self.names, "the name")
        table.column("tensor", "dtype")[:] = [DTYPE_CODES[tensor.dtype] for tensor in tensors]
        table.column("data")[:] = list(map(Tensor.data_ptr, tensors))
        self._describe_geometry(table)
        self._describe_labels(table)
        self._describe_devices(table)
        if not self.loading:
            self._mark_deferred(table)
        return table

    def _describe_geometry(self, table: Table) -> None:
        shapes = [tensor.shape for tensor in self.tensors]
        table.column("tensor", "ndim")[:] = list(map(len, shapes))
        whole = table.column("tensor", "shape")
        whole[:] = table.lists(shapes)
        if rows := list(self._boxes):
            table.column("region", "extent")[rows] = whole[rows]
            table.column("region", "offset")[rows] = table.lists(
                [b[1] for b in self._boxes.values()]
            )
            whole[rows] = table.lists([box[0] for box in self._boxes.values()])
        if rows := [row for row, tensor in enumerate(self.tensors) if not tensor.is_contiguous()]:
            table.column("strides")[rows] = table.lists([self._strides(row) for row in rows])

    def _strides(self, row: int) -> Sequence[int]:
        tensor = self.tensors[row]
        if self.loading and _overlaps_itself(tensor):
            raise refusal(
                self.names[row],
                "its elements share memory, as after expand(), so it cannot be loaded in place. "
                "Use clone().",
            )
        return tensor.stride()

    def _describe_labels(self, table: Table) -> None:
        distinct: dict[Label, int] = {}
        rows = np.array([distinct.setdefault(label, len(distinct)) for label in self._labels])
        roles, parameters, per_rank, layouts = zip(*distinct, strict=True)
        table.column("tensor", "role")[:] = np.array([ROLE_CODES[role] for role in roles])[rows]
        table.column("tensor", "per_rank")[:] = np.array(per_rank)[rows]
        for field, strings in (("parameter", parameters), ("layout", layouts)):
            if any(strings):
                addresses = table.strings([string or "" for string in strings], f"the {field}")
                table.column("tensor", field)[:] = (addresses * list(map(bool, strings)))[rows]

    def _describe_devices(self, table: Table) -> None:
        if not torch.cuda.is_initialized():
            return
        devices = np.array(list(map(Tensor.get_device, self.tensors)))
        self.devices = np.unique(devices[devices >= 0]).tolist()
        table.column("on_device")[:] = devices >= 0
        for device in self.devices:
            table.column("stream")[devices == device] = current_stream(device)

    def _mark_deferred(self, table: Table) -> None:
        data, deferred = table.column("data"), table.column("deferred")
        if wanted := self.deferrable:
            self.deferred_rows = [row for row, at in enumerate(data.tolist()) if at in wanted]
            deferred[self.deferred_rows] = True
        # Nothing else can change a staged copy, so a second one need not be waited for.
        if staged := self.staging.addresses():
            deferred[np.isin(data, list(staged))] = True


def current_stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


def refusal(name: str, reason: str) -> InvalidError:
    return InvalidError(f"{name!r}: {reason}" if name else f"the state: {reason}")


def _unsupported(tensor: Tensor) -> str | None:
    if torch.nn.parameter.is_lazy(tensor):
        return "it belongs to a lazy module that has not run yet. Run one batch through it first."
    if type(tensor) not in ORDINARY and (
        not isinstance(tensor, torch.nn.Parameter)
        or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
        or type(tensor).__name__ == "FlatParameter"
    ):
        return f"{type(tensor).__name__} is a tensor subclass. Use its plain tensors or a DTensor."
    if tensor.is_meta:
        return "it is on the meta device, which has no memory. Use to_empty() before loading."
    if tensor.layout is not _STRIDED or tensor.is_nested:
        return "it is sparse, nested or otherwise not strided. Use to_dense(), or store its parts."
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        return "its storage has been freed, as by offloading. Bring it back first."
    if tensor.is_quantized:
        return "it is quantized. Store its int_repr(), scale and zero point."
    if tensor.dtype not in DTYPE_CODES:
        return f"{tensor.dtype} cannot be stored. Use view(torch.uint8)."
    return None


def _overlaps_itself(tensor: Tensor) -> bool:
    span = 0
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if length > 1 and stride <= span:
            return True
        span += stride * (length - 1)
    return False


def _metric(name: str, number: Any) -> tuple[bytes, float]:
    try:
        if isinstance(name, str) and not isinstance(number, str | bytes):
            value = number.detach() if isinstance(number, Tensor) else number
            return c_text(name, "the metric"), float(value)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise InvalidError(f"metric {name!r}: a metric is one number under a string, not {number!r}")


def _set_value(state: CData, name: str, value: Value, label: Label) -> None:
    entry = ffi.new("sv_value *")
    entry.name = _name = ffi.from_buffer(c_text(name, "the name"))
    entry.role = ROLE_CODES[label.role]
    entry.per_rank = label.per_rank
    if label.parameter:
        entry.parameter = _parameter = ffi.from_buffer(c_text(label.parameter, "the parameter"))
    if isinstance(value, int):
        entry.type = lib.SV_VALUE_BOOL if isinstance(value, bool) else lib.SV_VALUE_INT
        entry.integer = value
    elif isinstance(value, float):
        entry.type = lib.SV_VALUE_FLOAT
        entry.real = value
    elif value is not None:
        entry.type = lib.SV_VALUE_TEXT if isinstance(value, str) else lib.SV_VALUE_BYTES
        entry.data = data = ffi.from_buffer(value.encode() if isinstance(value, str) else value)
        entry.size = len(data)
    check(lib.sv_state_set(state, entry))

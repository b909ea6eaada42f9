"""Looking into an open sv_checkpoint."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from ._dtypes import DTYPES
from ._native import CData, check, ffi, lib, new_handle, text
from ._state import State
from .checkpoint import Checkpoint, from_summary


class Contents:
    """Borrows the checkpoint. Tensors are sv_tensor_info pointers; both die with it."""

    def __init__(self, handle: CData) -> None:
        self.handle = handle

    @functools.cached_property
    def summary(self) -> Checkpoint:
        return from_summary(lib.sv_checkpoint_summary(self.handle))

    def tensors(self) -> Iterator[CData]:
        for index in range(lib.sv_checkpoint_tensor_count(self.handle)):
            yield lib.sv_checkpoint_tensor(self.handle, index)

    def find(self, name: str) -> CData | None:
        """The tensor that a load would give this rank."""
        return lib.sv_checkpoint_find(self.handle, name.encode(errors="replace")) or None

    @functools.cached_property
    def values(self) -> dict[str, list[CData]]:
        """The sv_value_info of each copy of each value."""
        copies: dict[str, list[CData]] = {}
        for index in range(lib.sv_checkpoint_value_count(self.handle)):
            info = lib.sv_checkpoint_value(self.handle, index)
            copies.setdefault(text(info.value.name), []).append(info)
        return copies

    def value(self, name: str) -> Any:
        """This rank's copy."""
        value = ffi.new("sv_value *")
        check(lib.sv_checkpoint_get(self.handle, name.encode(), value))
        return decode_value(value)

    def read(self, state: State) -> None:
        """Fills the state's shards, on this rank alone."""
        with ffi.gc(new_handle("sv_state", lib.sv_state_new), lib.sv_state_free) as handle:
            state.submit(handle)
            check(lib.sv_checkpoint_read(self.handle, handle))
        state.finish_load()

    def read_tensor(self, info: CData) -> torch.Tensor:
        """One whole tensor, which may be another rank's."""
        tensor = torch.empty(shape_of(info), dtype=dtype_of(info), device="cpu")
        part = ffi.new(
            "sv_slice *", {"tensor": info, "data": ffi.cast("void *", tensor.data_ptr())}
        )
        if tensor.numel():
            check(lib.sv_checkpoint_read_slices(self.handle, part, 1))
        return tensor


def shape_of(info: CData) -> tuple[int, ...]:
    tensor = info.tensor
    return tuple(ffi.unpack(tensor.shape, tensor.ndim)) if tensor.ndim else ()


def dtype_of(info: CData) -> torch.dtype:
    return DTYPES[info.tensor.dtype]


def decode_value(value: CData) -> Any:
    if value.type == lib.SV_VALUE_NULL:
        return None
    if value.type == lib.SV_VALUE_BOOL:
        return bool(value.integer)
    if value.type == lib.SV_VALUE_INT:
        return value.integer
    if value.type == lib.SV_VALUE_FLOAT:
        return value.real
    data = ffi.buffer(value.data, value.size)[:]
    return data.decode() if value.type == lib.SV_VALUE_TEXT else data

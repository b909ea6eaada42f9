"""Leaves that the library has no type for. Each is a value or tensor, and a node that says how to
turn it back. A node only ever selects from the tables here."""

import os
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from ._state import Value
from .errors import InvalidError

Node = list[Any]

# Every rank reads every value, so anything longer is stored as a tensor.
_MAX_VALUE_BYTES = 4096
_MAX_VALUE_ITEMS = 64

_INT64 = range(-(2**63), 2**63)
_NUMPY_TYPES = {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIlLefdFD"}
_TORCH_TYPES = {str(kind): kind for kind in vars(torch).values() if isinstance(kind, torch.dtype)}


def encode(item: Any, inline: bool) -> tuple[Node | None, Value | Tensor]:
    """With `inline`, the value is going into JSON, which has no bytes."""
    node, payload = _encode(item)
    if isinstance(payload, bytes) and (inline or len(payload) > _MAX_VALUE_BYTES):
        return node or ["bytes"], torch.from_numpy(np.frombuffer(bytearray(payload), np.uint8))
    return node, payload


def _encode(item: Any) -> tuple[Node | None, Value | Tensor]:
    kind = type(item)
    if item is None or kind in (bool, float, bytes):
        return None, item
    if kind is int:
        return (None, item) if item in _INT64 else (["int"], hex(item))
    if kind is str:
        data = item.encode(errors="surrogatepass")
        usual = len(data) <= _MAX_VALUE_BYTES and data == item.encode(errors="replace")
        return (None, item) if usual else (["str"], data)
    if kind is bytearray:
        return ["bytearray"], bytes(item)
    if kind in (complex, torch.dtype, torch.device, TorchVersion):
        return [kind.__name__], str(item)
    if kind is range:
        return ["range"], f"{item.start}:{item.stop}:{item.step}"
    if kind is pathlib.PosixPath:
        return ["path"], os.fsencode(item)
    if kind is np.ndarray:
        return ["ndarray"], tensor_of(item if _viewable(item) else item.copy())
    if isinstance(item, np.generic) and item.dtype.name in _NUMPY_TYPES:
        exact = item.dtype.kind in "bif"
        return ["scalar", item.dtype.name], item.item() if exact else str(item.item())
    raise InvalidError(
        f"a {kind.__module__}.{kind.__qualname__} cannot be stored without pickle. Turn it into "
        "dicts, lists and plain values, or give it state_dict and load_state_dict."
    )


def pack_numbers(items: Sequence[Any]) -> Tensor | None:
    """A long sequence of ints, or of floats, as one tensor."""
    if len(items) <= _MAX_VALUE_ITEMS:
        return None
    kinds = set(map(type, items))
    if kinds == {float} or (kinds == {int} and min(items) in _INT64 and max(items) in _INT64):
        return torch.from_numpy(np.array(items, np.float64 if float in kinds else np.int64))
    return None


def tensor_of(array: Any) -> Tensor:
    """A tensor in the array's memory."""
    if array.dtype.name not in _NUMPY_TYPES or not array.dtype.isnative:
        raise InvalidError(f"an array of {array.dtype} cannot be stored. Use astype() or tolist().")
    if not _viewable(array):
        raise InvalidError("the array is read-only, reversed or unaligned. Load into a copy.")
    return torch.from_numpy(array.view(_NUMPY_TYPES[array.dtype.name]))


def _viewable(array: Any) -> bool:
    whole = all(stride >= 0 and stride % max(array.itemsize, 1) == 0 for stride in array.strides)
    return bool(whole and array.flags.writeable and array.flags.aligned)


def _bytes(payload: bytes | Tensor) -> bytes:
    return payload if isinstance(payload, bytes) else payload.numpy().tobytes()


DECODERS: dict[str, Callable[..., Any]] = {
    "int": lambda text: int(text, 16),
    "str": lambda data: _bytes(data).decode(errors="surrogatepass"),
    "bytes": _bytes,
    "bytearray": lambda data: bytearray(_bytes(data)),
    "TorchVersion": TorchVersion,
    "complex": complex,
    "dtype": _TORCH_TYPES.__getitem__,
    "device": torch.device,
    "range": lambda text: range(*map(int, text.split(":"))),
    "path": lambda data: pathlib.Path(os.fsdecode(_bytes(data))),
    "ndarray": Tensor.numpy,
    "scalar": lambda value, name: _NUMPY_TYPES[name].type(value),
    "number list": Tensor.tolist,
    "number tuple": lambda tensor: tuple(tensor.tolist()),
    "Parameter": lambda tensor, trained: torch.nn.Parameter(tensor, requires_grad=trained),
}

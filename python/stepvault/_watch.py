"""Notices writes to tensors that are still to be copied.

Version counters miss writes through `.data`, and are raised only when an operation has ended, so a
few places in each tensor are compared as well.
"""

import operator
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._state import State

_SAMPLES = 8
_CONSTANT_WORD = np.zeros(1, np.uint32)  # read in place of a tensor that is smaller
_VERSION = operator.attrgetter("_version")


class _Watch:
    def __init__(self, state: State, rows: list[int], owned: dict[int, Tensor]) -> None:
        tensors = [state.tensors[row] for row in rows]
        addresses = list(map(Tensor.data_ptr, tensors))
        self._names = [state.names[row] for row in rows]
        # The optimizer's own tensor may be a DTensor, which has a counter apart from its local one.
        self._counted = tensors + [owned[address] for address in addresses]
        self._versions = list(map(_VERSION, self._counted))
        # `p.data = other` would free the memory that is being read.
        self._memory = list(map(Tensor.untyped_storage, tensors))
        self._starts = np.array(addresses)[:, None]
        self._sizes = np.array(
            [t.nbytes if t.is_contiguous() else t.element_size() for t in tensors]
        )
        # Words at several places from the start of each tensor to its end.
        offsets = (self._sizes - 4)[:, None] * np.arange(_SAMPLES) // (_SAMPLES - 1) & ~3
        self._places = self._starts + offsets.clip(0)

    def _recounted(self) -> Any:
        versions = np.not_equal(list(map(_VERSION, self._counted)), self._versions)
        return versions.reshape(2, -1).any(axis=0)

    def _named(self, flags: Any) -> list[str]:
        return [self._names[row] for row in np.flatnonzero(flags)]


class HostWatch(_Watch):
    def __init__(self, state: State, rows: list[int], owned: dict[int, Tensor]) -> None:
        super().__init__(state, rows, owned)
        self._places[self._sizes < 4] = _CONSTANT_WORD.ctypes.data
        self._words = np.asarray(_Span(self._places, "__array_interface__", "<u4"))
        self._places -= self._places.min()
        self._samples = self._words[self._places]

    def changed(self) -> list[str]:
        differs = (self._words[self._places] != self._samples).any(axis=1)
        return self._named(self._recounted() | differs)


class DeviceWatch(_Watch):
    """For the tensors of one GPU. Samples are taken in the order of a stream, so nobody waits for
    them but the background thread."""

    def __init__(self, state: State, rows: list[int], owned: dict[int, Tensor]) -> None:
        super().__init__(state, rows, owned)
        self._device = device = state.tensors[rows[0]].device
        places = (self._places[:, :, None] + np.arange(4)).reshape(len(rows), -1)
        places = np.minimum(places, self._starts + self._sizes[:, None] - 1)
        span = _Span(places, "__cuda_array_interface__", "|u1")
        self._bytes = torch.as_tensor(span, device=device)
        self._index = torch.from_numpy(places - places.min()).pin_memory()
        self._index = self._index.to(device, non_blocking=True)
        self._samples = self._bytes[self._index]
        self._stream = torch.cuda.current_stream(device)
        self._sampled = self._stream.record_event()
        self._lock = threading.RLock()
        self._outcome: tuple[Any, Tensor, Any] | None = None

    def end(self, wait: bool) -> None:
        with self._lock:
            if self._outcome is None:
                stream = torch.cuda.current_stream(self._device)
                stream.wait_event(self._sampled)
                differs = (self._bytes[self._index] != self._samples).any(dim=1)
                flags = differs.to("cpu", non_blocking=True)
                arrived = stream.record_event(torch.cuda.Event(blocking=True))
                self._outcome = self._recounted(), flags, arrived
            else:
                torch.cuda.current_stream(self._device).wait_event(self._outcome[2])
        if wait:
            self._outcome[2].synchronize()

    def changed(self) -> list[str]:
        with torch.cuda.stream(self._stream):
            self.end(wait=True)
        assert self._outcome
        recounted, differs, _ = self._outcome
        return self._named(recounted | differs.numpy())


class _Span:
    """Shows the address space around `places` as an item at every byte, so that one indexing reads
    from all tensors."""

    def __init__(self, places: Any, protocol: str, item: str) -> None:
        start = int(places.min())
        shape = (int(places.max()) - start + 1,)
        about = {"data": (start, False), "shape": shape, "strides": (1,), "typestr": item}
        setattr(self, protocol, about | {"version": 2})

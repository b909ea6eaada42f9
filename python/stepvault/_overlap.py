"""Guards the tensors that a save copies in the background."""

import operator
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from ._aliases import Hold, exposed
from ._dtensor import local_of
from ._native import CData
from ._objects import local_optimizer
from ._state import ORDINARY, State
from .errors import InvalidError

_SAMPLES = 8
_CONSTANT_WORD = np.zeros(1, np.uint32)  # read in place of a tensor that is smaller
_VERSION = operator.attrgetter("_version")


class Overlap:
    """Holds back the optimizers' next step, and notices any other write to their tensors."""

    def __init__(self, optimizers: Optimizer | Iterable[Optimizer]) -> None:
        self._given = optimizers
        self._owned: Collection[Tensor] = ()
        self._hold: Hold | None = None
        self._gates: list[_Gate] = []
        self._watch: _Watch | None = None

    def submit(self, state: State, handle: CData) -> None:
        """Submits `state` with the optimizers' tensors deferred, and notes how they are now."""
        optimizers = list(self._given) if isinstance(self._given, Iterable) else [self._given]
        owned = {
            (tensor if type(tensor) in ORDINARY else local_of(tensor)).data_ptr(): tensor
            for optimizer in optimizers
            for tensor in _tensors_of(optimizer)
        }
        for row, local in state.cut_from.items():
            owner = owned.get(local.data_ptr())
            if owner is not None and owner.shape == local.shape:
                owned.setdefault(state.tensors[row].data_ptr(), owner)
        state.deferrable = owned.keys() - {0, *exposed(state, owned)}
        self._owned = owned.values()
        state.submit(handle)
        self._gates = list(map(_gate_of, optimizers))
        if state.deferred_rows:
            self._watch = _Watch(state, owned)

    def hold_steps(self, wait: Callable[[], None]) -> None:
        owned, self._owned = self._owned, ()
        if owned:
            self._hold = Hold(owned, wait)
            for gate in self._gates:
                gate[self] = self._hold.wait

    def verify(self) -> None:
        """Runs on the background thread, once the tensors are copied."""
        watch, self._watch = self._watch, None
        if watch and (changed := watch.changed()):
            raise InvalidError(
                f"{changed[0]!r} ({len(changed)} tensors in all) changed before it was copied, so "
                "nothing was saved. With overlap=, only optimizer.step() may change the "
                "optimizer's tensors; before anything else does, call pending.wait_copied()."
            )

    def release(self) -> None:
        if self._hold:
            self._hold.end()
        for gate in self._gates:
            gate.pop(self, None)


_Gate = dict[Overlap, Callable[[], None]]
_gates: weakref.WeakKeyDictionary[Optimizer, _Gate] = weakref.WeakKeyDictionary()


def _gate_of(optimizer: Optimizer) -> _Gate:
    """What its steps wait for. The hook stays, since a new one would recompile a compiled step."""
    if optimizer not in _gates:
        gate = _gates[optimizer] = {}

        def hook(*_arguments: Any) -> None:
            for wait in list(gate.values()):
                wait()

        optimizer.register_step_pre_hook(torch.compiler.disable(hook))
    return _gates[optimizer]


class _Watch:
    """Version counters miss writes through `.data`, and are raised only when an operation has
    ended, so a few places in each tensor are compared as well."""

    def __init__(self, state: State, owned: dict[int, Tensor]) -> None:
        tensors = [state.tensors[row] for row in state.deferred_rows]
        addresses = list(map(Tensor.data_ptr, tensors))
        self._names = [state.names[row] for row in state.deferred_rows]
        # The optimizer's own tensor may be a DTensor, which has a counter apart from its local one.
        self._counted = tensors + [owned[address] for address in addresses]
        self._versions = list(map(_VERSION, self._counted))
        # `p.data = other` would free the memory that is being read.
        self._memory = list(map(Tensor.untyped_storage, tensors))
        self._sample = _sampler(tensors, addresses)
        self._samples = self._sample()

    def changed(self) -> list[str]:
        versions = np.not_equal(list(map(_VERSION, self._counted)), self._versions)
        changed = versions.reshape(2, -1).any(axis=0) | (self._sample() != self._samples).any(
            axis=1
        )
        return [self._names[row] for row in np.flatnonzero(changed)]


def _tensors_of(optimizer: Optimizer) -> list[Tensor]:
    if not isinstance(optimizer, Optimizer) or not hasattr(optimizer, "_optimizer_step_pre_hooks"):
        raise InvalidError(
            f"overlap= takes torch.optim optimizers, not {type(optimizer).__name__}. "
            "For a wrapper, pass the optimizer inside it."
        )
    tensors = [weight for group in optimizer.param_groups for weight in group["params"]]
    for entries in local_optimizer(optimizer).state.values():
        if isinstance(entries, dict):
            tensors += [entry for entry in entries.values() if isinstance(entry, Tensor)]
    return [tensor for tensor in tensors if tensor.layout is torch.strided]


class _Words:
    """Shows NumPy a stretch of the address space as a word at every byte, so that one indexing
    reads from all tensors."""

    def __init__(self, start: int, count: int) -> None:
        self.__array_interface__ = {
            "data": (start, True),
            "shape": (count,),
            "strides": (1,),
            "typestr": "<u4",
        }


def _sampler(tensors: Sequence[Tensor], addresses: Sequence[int]) -> Callable[[], Any]:
    """Reads a word at each of several places from the start of each tensor to its end."""
    sizes = np.array([t.nbytes if t.is_contiguous() else t.element_size() for t in tensors])
    places = (sizes - 4)[:, None] * np.arange(_SAMPLES) // (_SAMPLES - 1) & ~3
    places += np.array(addresses)[:, None]
    places[sizes < 4] = _CONSTANT_WORD.ctypes.data
    start = int(places.min())
    places -= start
    words = np.asarray(_Words(start, int(places.max()) + 1))
    return lambda: words[places]

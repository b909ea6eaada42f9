"""Guards the tensors that a save copies in the background."""

import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ._aliases import Hold, exposed
from ._dtensor import local_of
from ._native import CData
from ._objects import local_optimizer
from ._state import ORDINARY, State
from ._watch import DeviceWatch, HostWatch
from .errors import InvalidError


class Overlap:
    """Holds back the optimizers' next step, and notices any other write to their tensors."""

    def __init__(self, optimizers: Optimizer | Iterable[Optimizer]) -> None:
        self._given = optimizers
        self._owned: Collection[Tensor] = ()
        self._hold: Hold | None = None
        self._gates: list[_Gate] = []
        self._watch: HostWatch | None = None
        self._device_watches: list[DeviceWatch] = []
        self.devices: list[int] = []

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
        self.devices = state.devices
        rows_on: dict[int, list[int]] = {}
        for row in state.deferred_rows:
            rows_on.setdefault(state.tensors[row].get_device(), []).append(row)
        if rows := rows_on.pop(-1, None):
            self._watch = HostWatch(state, rows, owned)
        self._device_watches = [DeviceWatch(state, rows, owned) for rows in rows_on.values()]

    def hold_steps(self, wait: Callable[[], None]) -> None:
        owned, self._owned = self._owned, ()
        if owned:
            self._hold = Hold(owned, wait)
            for gate in self._gates:
                gate[self] = self._hold.wait

    def verify(self) -> None:
        """Runs on the background thread, once the tensors on the CPU are copied."""
        watch, self._watch = self._watch, None
        _refuse(watch.changed() if watch else [])

    def end_watch(self, wait: bool) -> None:
        """From here on the current streams may change CUDA tensors; with `wait`, any may."""
        for watch in self._device_watches:
            watch.end(wait)

    def verify_devices(self) -> None:
        """Runs on the background thread, before the commit."""
        changed = [name for watch in self._device_watches for name in watch.changed()]
        self._device_watches = []
        _refuse(changed)

    def release(self) -> None:
        if self._hold:
            self._hold.end()
        for gate in self._gates:
            gate.pop(self, None)
        self._device_watches = []


def _refuse(changed: list[str]) -> None:
    if changed:
        raise InvalidError(
            f"{changed[0]!r} ({len(changed)} tensors in all) changed before it was copied, so "
            "nothing was saved. With overlap=, only optimizer.step() may change the "
            "optimizer's tensors; before anything else does, call pending.wait_copied()."
        )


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

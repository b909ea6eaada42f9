"""A training loop's side of supervision.

watch = stepvault.Watch(store, save_every=100, last_step=steps)
state = {"model": model, "optim": optimizer, "watch": watch}
...
verdict = watch.step(step, loss, grad_norm)
if verdict.update:
    optimizer.step()
if verdict.save:
    store.save_async(step, state)
if verdict.stop:
    break
"""

import os
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, SupportsFloat

import torch
import torch.distributed as dist

from ._group import Group, default_group
from ._locations import encode_path
from ._native import Callbacks, CData, check, ffi, lib, new_handle, text
from ._session import DEFAULT_TIMEOUT_S
from ._signals import logger
from .errors import Error, InvalidError
from .store import Store


class Finding(NamedTuple):
    """What the detector makes of a step. `onset` counts if it is raised or has diverged."""

    skip: bool
    raised: bool
    divergence: str | None  # "non-finite", "spike" or "drift"
    onset: int
    level: float
    best: float


class Verdict(NamedTuple):
    """The same on every rank."""

    update: bool
    save: bool
    stop: bool
    finding: Finding


class DivergedError(Error):
    """The run has diverged. Let it end the job, without a save: `stepvault run` then rewinds."""

    finding: Finding


class Detector:
    """The divergence detector alone. Put it in the saved state.

    A loss that has risen by more than `tolerance`, as a part of its best, is given `patience` steps
    to come back. None takes the defaults.
    """

    def __init__(self, *, patience: int | None = None, tolerance: float | None = None) -> None:
        options = ffi.new("sv_detector_options *", _settings(patience, tolerance))
        self._c = ffi.gc(
            new_handle("sv_detector", lib.sv_detector_new, options), lib.sv_detector_free
        )

    def observe(
        self, step: int, loss: SupportsFloat, grad_norm: SupportsFloat | None = None
    ) -> Finding:
        return _finding(lib.sv_detector_observe(self._c, step, _number(loss), _norm(grad_norm)))

    def forget(self) -> None:
        """For when the loss is meant to change, as with other data."""
        lib.sv_detector_forget(self._c)

    def state_dict(self) -> dict[str, bytes]:
        return _state_of(self._c)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        _restore(self._c, state)


class Watch:
    """Beats the heart for `stepvault run`, runs the detector, and hears SIGTERM, SIGUSR1 and the
    store's switches. Every rank of `group` makes one, after init_process_group, and puts it in the
    saved state. Close it after the store, since SIGTERM is fatal again from then on.

    It asks for a save at each multiple of `save_every`, and at `last_step`. Without `guard` there
    is no detector, and without `signals` the handlers are left alone.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str],
        *,
        save_every: int = 0,
        last_step: int = 0,
        guard: bool = True,
        patience: int | None = None,
        tolerance: float | None = None,
        signals: bool = True,
        group: "dist.ProcessGroup | None" = None,
        distributed: bool = True,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> None:
        if group is not None and not distributed:
            raise InvalidError("a watch with distributed=False takes no group")
        if distributed and group is None:
            group = default_group()
        self._awaits_group = distributed and group is None
        self._callbacks = Callbacks()
        options = ffi.new("sv_watch_options *", {"detector": _settings(patience, tolerance)})
        options.save_every, options.last_step = save_every, last_step
        options.unguarded, options.keep_signals = not guard, not signals
        self._callbacks.bind(options, warn=lambda why: logger.warning("stepvault: %s", text(why)))
        self._group = Group(group, timeout) if group is not None and group.size() > 1 else None
        if self._group:
            options.group = _group = self._group.describe(self._callbacks)
        path = encode_path(store.location if isinstance(store, Store) else store)
        self._c = new_handle("sv_watch", lib.sv_watch_open, path, options)
        self._free = weakref.finalize(self, _close, self._c, self._callbacks, self._group)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def step(
        self, step: int, loss: SupportsFloat | None, grad_norm: SupportsFloat | None = None
    ) -> Verdict:
        """Collective, between the backward pass and the update. `grad_norm` is from before
        clipping. `loss` is None on a rank that has none. Raises DivergedError on all ranks."""
        handle = self._handle
        if self._awaits_group and (group := default_group()) is not None and group.size() > 1:
            raise InvalidError("make the watch after init_process_group, or with distributed=False")
        if self._group:
            self._group.connect()
        numbers = (step, 0 if loss is None else _number(loss), _norm(grad_norm), loss is None)
        verdict = ffi.new("sv_verdict *")
        self._callbacks.check(lib.sv_watch_step(handle, ffi.new("sv_reading *", numbers), verdict))
        if verdict.diverged:
            error = DivergedError(text(lib.sv_error_message()))
            error.finding = _finding(verdict.finding)
            raise error
        return Verdict(verdict.update, verdict.save, verdict.stop, _finding(verdict.finding))

    def beat(self) -> None:
        """Only beats the heart, during long work between steps, such as an evaluation."""
        lib.sv_watch_beat(self._handle)

    def forget(self) -> None:
        """Call it on every rank when the loss is meant to change, as with other data."""
        lib.sv_detector_forget(lib.sv_watch_detector(self._handle))

    def state_dict(self) -> dict[str, bytes]:
        return _state_of(lib.sv_watch_detector(self._handle))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        _restore(lib.sv_watch_detector(self._handle), state)

    def close(self) -> None:
        self._free()

    @property
    def _handle(self) -> CData:
        if not self._free.alive:
            raise InvalidError("the watch is closed")
        return self._c


def save_interval(save_cost: float, failure_interval: float) -> float:
    """The seconds between saves that lose the least time, by Daly's formula."""
    if not (save_cost >= 0 and failure_interval > 0):
        raise InvalidError("a save costs 0 seconds or more, and failures are more than 0 apart")
    return float(lib.sv_save_interval_s(save_cost, failure_interval))


def _settings(patience: int | None, tolerance: float | None) -> dict[str, float]:
    if not all(value is None or 0 < value < 2**32 for value in (patience, tolerance)):
        raise InvalidError(f"patience={patience} and tolerance={tolerance} must be above 0")
    return {"patience": patience or 0, "tolerance": tolerance or 0}


def _number(value: SupportsFloat) -> float:
    if isinstance(value, torch.Tensor):
        # The norm that clip_grad_norm_ gives for sharded parameters is a partial DTensor.
        value = getattr(value.detach(), "full_tensor", value.detach)()
    return float(value)


def _norm(value: SupportsFloat | None) -> float:
    return -1 if value is None else _number(value)


def _finding(c: CData) -> Finding:
    divergence = text(lib.sv_divergence_name(c.divergence)) if c.divergence else None
    return Finding(c.skip, c.raised, divergence, c.onset, c.level, c.best)


def _state_of(detector: CData) -> dict[str, bytes]:
    size = ffi.new("size_t *")
    return {"detector": bytes(ffi.buffer(lib.sv_detector_state(detector, size), size[0]))}


def _restore(detector: CData, state: Mapping[str, Any]) -> None:
    saved = bytes(state["detector"])
    check(lib.sv_detector_restore(detector, saved, len(saved)))


def _close(handle: CData, _callbacks: Callbacks, group: Group | None) -> None:
    lib.sv_watch_close(handle)
    if group:
        group.close()

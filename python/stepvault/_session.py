"""An open sv_store, and the calls that move a State through it.

The caller's part of an operation runs in a hook, so an exception on one rank fails all of them.
"""

import contextlib
import gc
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import torch.distributed as dist
from torch.optim import Optimizer

from . import _exit
from ._contents import Contents
from ._group import Group
from ._locations import absolute, encode_path
from ._native import Callbacks, CData, c_text, ffi, lib, new_handle, text
from ._overlap import Overlap
from ._signals import Signals
from ._state import State
from .checkpoint import Checkpoint, from_summary
from .directives import Directives
from .errors import Error, ForkedError, InvalidError, StoreWarning
from .pending import Pending

Ref: TypeAlias = str | int | Checkpoint
DEFAULT_TIMEOUT_S = 1800.0


class Session:
    def __init__(
        self,
        location: str | os.PathLike[str],
        group: "dist.ProcessGroup | None",
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        engine: str | None = None,
        threads: int = 0,
        signing_key: str | os.PathLike[str] | None = None,
        pinned_bytes: int = 0,
        read_alone: bool = False,
    ) -> None:
        """`group` is None for this process alone."""
        self.signals = signals = Signals()
        self.callbacks = Callbacks()
        ranks = None if group is None else Group(group, timeout_s)
        self._group = ranks if ranks and ranks.size > 1 else None
        self.rank, self.ranks = (ranks.rank, ranks.size) if ranks else (0, 1)
        self.directives = Directives()  # of the last resume
        self._pending: Pending | None = None
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._in_call = False

        options = ffi.new("sv_options *", {"threads": threads, "pinned_bytes": pinned_bytes})
        options.read_alone = read_alone
        self.callbacks.bind(
            options, warn=lambda message: signals.warn(text(message)), progress=signals.may_go_on
        )
        if self._group:
            options.group = _group = self._group.describe(self.callbacks)
        if engine is not None:
            options.engine = _engine = ffi.from_buffer(c_text(engine, "the engine"))
        if signing_key is not None:
            options.signing_key = _key = ffi.from_buffer(encode_path(signing_key))
        self._handle = new_handle("sv_store", lib.sv_store_open, encode_path(location), options)
        self._location = absolute(location)
        self._free = weakref.finalize(self, _close, self._handle, self.callbacks, self._process)
        self._free.atexit = False

    @property
    def handle(self) -> CData:
        self._check_process()
        if not self._free.alive:
            raise InvalidError("the store is closed")
        return self._handle

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self._turn() as failure:
            self._free()
            if self._group:
                self._group.close()
            if failure:
                raise failure

    def wait(self) -> None:
        """Waits for a pending save, and raises its error unless someone has seen it."""
        with self._turn() as failure:
            if failure:
                raise failure

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        """Calls function(store, *arguments) on this rank alone, after any pending save."""
        with self._turn() as failure:
            if failure:
                raise failure
            self.callbacks.check(function(self.handle, *arguments))

    @contextlib.contextmanager
    def open(self, ref: Ref) -> Iterator[Contents]:
        """A checkpoint, on this rank alone."""
        out = ffi.new("sv_checkpoint **")
        self.call(lib.sv_checkpoint_open, encode_ref(ref), out)
        with ffi.gc(out[0], lib.sv_checkpoint_free), self._blocking():
            yield Contents(out[0])

    def save(self, step: int, fill: Callable[[State], None]) -> Checkpoint:
        """Collective."""
        state, out = State(), ffi.new("sv_checkpoint **")

        def before_save(handle: CData) -> None:
            _check_step(step)
            fill(state)
            state.submit(handle)

        with self._collective("before_save", before_save) as (handle, _):
            self.callbacks.check(lib.sv_save(self._handle, _c_step(step), handle, out))
            return _consume(out[0])

    def save_async(
        self,
        step: int,
        fill: Callable[[State], None],
        overlap: Optimizer | Iterable[Optimizer] = (),
    ) -> Pending:
        """Collective."""
        state, guard, out = State(), Overlap(overlap), ffi.new("sv_pending **")

        def before_save(handle: CData) -> None:
            _check_step(step)
            fill(state)
            guard.submit(state, handle)

        checks = {"after_copy": guard.verify, "after_write": guard.verify_devices}
        with self._collective("before_save", before_save, **checks) as (handle, hooks):
            status = lib.sv_save_async(self._handle, _c_step(step), handle, out)
            if out[0]:
                pending = self._pending = Pending(step, out[0], guard, self.signals, (state, hooks))
                _exit.wait_at_exit(self.wait, self._location, pending)
            self.callbacks.check(status)
        if state.devices and not state.deferred_rows:
            pending.wait_copied()  # so that work on any stream may change the state
        return pending

    def load(
        self,
        ref: Ref | None,
        plan: Callable[[Contents, State], Callable[[], None] | None],
        partial: bool = False,
        allow_nonfinite: bool = False,
    ) -> Checkpoint | None:
        """Collective; resumes if `ref` is None. `plan` fills a State for each checkpoint that is
        tried, and what it returns runs once that state's shards are loaded."""
        finish: list[Callable[[], None] | None] = []
        out = ffi.new("sv_checkpoint **")

        def before_load(checkpoint: CData, handle: CData) -> None:
            finish.clear()
            state = State(loading=True)
            finish.extend((state.finish_load, plan(Contents(checkpoint), state)))
            state.submit(handle)

        named = None if ref is None else encode_ref(ref)
        flags = lib.SV_LOAD_PARTIAL if partial else 0
        with self._collective("before_load", before_load) as (handle, _):
            if named is None:
                self._resume(handle, flags | lib.SV_RESUME_NONFINITE * allow_nonfinite, out)
            else:
                self.callbacks.check(lib.sv_load(self._handle, named, handle, flags, out))
            if not out[0]:
                return None
            checkpoint = _consume(out[0])
            for action in filter(None, finish):
                action()
            return checkpoint

    def _resume(self, state: CData, flags: int, out: CData) -> None:
        found = ffi.new("sv_directives **")
        self.callbacks.check(lib.sv_resume_directed(self._handle, state, flags, out, found))
        with ffi.gc(found[0], lib.sv_directives_free):
            self.directives = Directives(found[0])

    @contextlib.contextmanager
    def _collective(
        self, hook: str, prepare: Callable[..., None], **others: Callable[..., None]
    ) -> Iterator[tuple[CData, Callbacks]]:
        """Gives an sv_state with these hooks, and what keeps them alive."""
        with self._turn() as failure:
            # Some ranks may have seen the failure through result(), so the others must tell them.
            def first(*arguments: CData) -> None:
                if failure:
                    raise failure
                with collection_paused():
                    prepare(*arguments)

            _ = self.handle
            if self._group:
                self._group.connect()
            callbacks, hooks = Callbacks(self.callbacks), ffi.new("sv_hooks *")
            callbacks.bind(hooks, **{hook: first}, **others)
            with ffi.gc(new_handle("sv_state", lib.sv_state_new), lib.sv_state_free) as state:
                lib.sv_state_set_hooks(state, hooks)
                try:
                    yield state, callbacks
                finally:
                    if failure:
                        raise failure

    @contextlib.contextmanager
    def _turn(self) -> Iterator[Error | None]:
        """Has the store to itself once no save is pending. Gives that save's unseen error."""
        self._check_process()
        with self._lock:
            if self._in_call:
                raise InvalidError("the store was called from inside its own save or load")
            _exit.settle(self._location)
            while self._pending and not self._pending.done():
                self._pending._settle(None)
            with self._blocking():
                pending, self._pending = self._pending, None
                _exit.waiters.pop(self.wait, None)
                self._in_call = True
                try:
                    yield pending._take_failure() if pending else None
                finally:
                    self._in_call = False

    @contextlib.contextmanager
    def _blocking(self) -> Iterator[None]:
        self.callbacks.raised.clear()
        try:
            with self.signals.held():
                yield
        except Error:
            with contextlib.suppress(StoreWarning):  # made an error by a filter, it would hide this
                self.signals.issue_warnings()
            raise
        self.signals.issue_warnings()

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise ForkedError("this store was opened by the parent process; open another here")


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Describing many tensors makes enough objects to set off a full garbage collection, which
    takes a tenth of a second in a process that has imported PyTorch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def encode_ref(ref: Ref) -> bytes:
    return c_text(f"@{ref.id}" if isinstance(ref, Checkpoint) else str(ref), "the ref")


def _c_step(step: int) -> int:
    """A bad step becomes 0, so that the call gets as far as the hook, which tells all ranks."""
    try:
        return _check_step(step)
    except InvalidError:
        return 0


def _check_step(step: int) -> int:
    with contextlib.suppress(TypeError):
        if 0 <= operator.index(step) < 2**63:
            return operator.index(step)
    shown = repr(step) if isinstance(step, int | float | str) else f"a {type(step).__name__}"
    raise InvalidError(f"the step comes first and is a whole number from 0 on, not {shown}")


def _consume(checkpoint: CData) -> Checkpoint:
    with ffi.gc(checkpoint, lib.sv_checkpoint_free):
        return from_summary(lib.sv_checkpoint_summary(checkpoint))


def _close(handle: CData, _callbacks: Callbacks, process: int) -> None:
    # No save is pending, and any failure is in Python's hands already.
    if os.getpid() == process:
        lib.sv_store_close(handle)

"""A save that goes on in the background."""

import os
import threading
import time

from ._native import CData, ffi, lib, new_handle
from ._overlap import Overlap
from ._signals import Signals
from ._state import current_stream
from .checkpoint import Checkpoint, from_summary
from .errors import Error, ForkedError

_POLL_S = 0.05


class Pending:
    """What `Store.save_async` returns. Dropping it does not stop the save."""

    def __init__(
        self,
        step: int,
        handle: CData,
        overlap: Overlap,
        signals: Signals,
        borrowed: object,
    ) -> None:
        self.step = step
        self._handle = handle
        self._borrowed = borrowed  # what the background thread still uses
        self._overlap = overlap
        self._signals = signals
        self._outcome: Checkpoint | Error | None = None
        self._reported = False
        self._lock = threading.Lock()
        self._process = os.getpid()
        overlap.hold_steps(self._hold_step)

    def wait_copied(self) -> None:
        """Returns once every tensor may change, those of `overlap=` too."""
        if os.getpid() == self._process:
            with self._signals.held(), self._lock:
                if self._outcome is None:
                    lib.sv_pending_wait_copied(self._handle)
                    self._overlap.end_watch(wait=True)

    def _hold_step(self) -> None:
        """Like `wait_copied`, but for CUDA tensors it is the current streams that wait."""
        if not self._overlap.devices:
            self.wait_copied()
        elif os.getpid() == self._process:
            with self._signals.held(), self._lock:
                if self._outcome is None:
                    self._overlap.end_watch(wait=False)
                    for device in self._overlap.devices:
                        stream = ffi.cast("void *", current_stream(device))
                        lib.sv_pending_hold_stream(self._handle, device, stream)

    def done(self) -> bool:
        """Whether the save has ended, well or not."""
        return self._settle(0)

    def result(self, timeout: float | None = None) -> Checkpoint:
        """Waits until the checkpoint is durable, or raises the save's error or TimeoutError."""
        if not self._settle(timeout):
            raise TimeoutError(f"the save of step {self.step} is still going on")
        if not isinstance(self._outcome, Checkpoint):
            self._reported = True
            raise self._outcome or Error()
        self._signals.issue_warnings()
        return self._outcome

    def _unseen_failure(self) -> Error | None:
        return self._outcome if isinstance(self._outcome, Error) and not self._reported else None

    def _take_failure(self) -> Error | None:
        """Of a save that has ended."""
        failure, self._reported = self._unseen_failure(), True
        return failure

    def _settle(self, timeout: float | None) -> bool:
        """Waits in short turns, between which Python handles signals."""
        if os.getpid() != self._process:
            raise ForkedError("this save belongs to the parent process")
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while self._outcome is None:
            turn_s = max(min(deadline - time.monotonic(), _POLL_S), 0)
            with self._signals.held(), self._lock:
                if self._outcome is None and lib.sv_pending_poll(self._handle, int(1000 * turn_s)):
                    self._collect()
            if turn_s == 0:
                break
        return self._outcome is not None

    def _collect(self) -> None:
        try:
            handle = new_handle("sv_checkpoint", lib.sv_pending_wait, self._handle)
            with ffi.gc(handle, lib.sv_checkpoint_free):
                self._outcome = from_summary(lib.sv_checkpoint_summary(handle))
        except Error as error:
            self._outcome = error
        lib.sv_pending_free(self._handle)
        self._overlap.release()
        self._borrowed = None

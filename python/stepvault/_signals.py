"""Carrying Ctrl-C and warnings between the library and its caller."""

import contextlib
import logging
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from types import FrameType

from .errors import StoreWarning

logger = logging.getLogger("stepvault")


class Signals:
    def __init__(self) -> None:
        self._interrupted = False
        self._warnings: deque[str] = deque(maxlen=1000)

    def warn(self, message: str) -> None:
        """From any thread. A filter may turn a Python warning into an exception, so that waits
        for `issue_warnings`."""
        logger.warning("stepvault: %s", message)
        self._warnings.append(message)

    def issue_warnings(self) -> None:
        while self._warnings:
            warnings.warn(self._warnings.popleft(), StoreWarning, stacklevel=_caller_level())

    def may_go_on(self, _done_bytes: int, _total_bytes: int) -> bool:
        return not self._interrupted

    @contextlib.contextmanager
    def orderly_interrupt(self) -> Iterator[None]:
        """Makes the first Ctrl-C a request to cancel, which all ranks hear of. Raised inside a
        callback it would cut a message short, and no later save would work."""
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return
        signal.signal(signal.SIGINT, self._on_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            if self._interrupted:
                self._interrupted = False
                raise KeyboardInterrupt from None

    def _on_interrupt(self, _number: int, _frame: FrameType | None) -> None:
        if self._interrupted:
            raise KeyboardInterrupt
        self._interrupted = True


def _caller_level() -> int:
    ours = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(ours):
        level, frame = level + 1, frame.f_back
    return level

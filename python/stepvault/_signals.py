"""Carrying signals and warnings between the library and its caller."""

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
_HELD: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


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
    def held(self) -> Iterator[None]:
        """Keeps Python's signal handlers from running inside a callback, where an exception would
        cut a message short and a save would enter the library twice. Ctrl-C becomes a request to
        cancel, which all ranks hear of; a second one is not held."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        handlers = {number: h for number in _HELD if callable(h := signal.getsignal(number))}
        arrived: dict[int, FrameType | None] = {}

        def hold(number: int, frame: FrameType | None) -> None:
            if handlers[number] is signal.default_int_handler:
                if self._interrupted:
                    raise KeyboardInterrupt
                self._interrupted = True
            arrived[number] = frame

        for number in handlers:
            signal.signal(number, hold)
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            self._interrupted = False
            for number, frame in arrived.items():
                handlers[number](number, frame)


def _caller_level() -> int:
    ours = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(ours):
        level, frame = level + 1, frame.f_back
    return level

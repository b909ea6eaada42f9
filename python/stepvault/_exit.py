"""The end of the process waits for pending saves, and fails if one of them did."""

import atexit
import ctypes
import multiprocessing
import multiprocessing.util
import os
import sys
from collections.abc import Callable

from .errors import Error

# Each waits for a save and raises its unseen error. Being here also keeps its store open.
waiters: set[Callable[[], None]] = set()
_registered_in = 0


def wait_at_exit(waiter: Callable[[], None]) -> None:
    global _registered_in
    if _registered_in != os.getpid():
        _registered_in = os.getpid()
        atexit.register(_finish)
        # Children of multiprocessing may end without running atexit handlers.
        multiprocessing.util.Finalize(None, _finish, exitpriority=100)
    waiters.add(waiter)


def _finish() -> None:
    failed = False
    while waiters:
        try:
            waiters.pop()()
        except Error as error:
            print(f"stepvault.{type(error).__name__}: {error}", file=sys.stderr, flush=True)
            failed = True
    if not failed:
        return
    if multiprocessing.parent_process() is not None:
        sys.stdout.flush()
        os._exit(1)
    # An exit handler cannot set the status, and os._exit would skip the program's other handlers.
    # This has the C library call _exit(1) once Python has shut down.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)


os.register_at_fork(after_in_child=waiters.clear)

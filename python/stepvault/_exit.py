"""The saves of all stores in this process. Its end waits for them, and fails if one did."""

import atexit
import ctypes
import multiprocessing
import multiprocessing.util
import os
import sys
from collections.abc import Callable

from .errors import Error
from .pending import Pending

# Each waits for a save and raises its unseen error. Being here also keeps its store open.
waiters: dict[Callable[[], None], tuple[str, Pending]] = {}
_registered_in = 0


def wait_at_exit(waiter: Callable[[], None], location: str, pending: Pending) -> None:
    global _registered_in
    if _registered_in != os.getpid():
        _registered_in = os.getpid()
        atexit.register(_finish)
        # Children of multiprocessing may end without running atexit handlers.
        multiprocessing.util.Finalize(None, _finish, exitpriority=100)
    waiters[waiter] = location, pending


def settle(location: str) -> None:
    """Waits for the saves to `location`, whichever Store began them, so that none is overtaken.
    Lets go of the stores that have nothing left to report: each holds a copy of a state."""
    for waiter, entry in list(waiters.items()):
        target, pending = entry
        ended = pending._settle(None if target == location else 0)
        if ended and not pending._unseen_failure() and waiters.get(waiter) is entry:
            waiters.pop(waiter, None)


def _finish() -> None:
    failed = False
    while waiters:
        try:
            waiters.popitem()[0]()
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

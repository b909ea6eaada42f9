"""The C library. cffi releases the GIL for every call."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeAlias

import cffi

from . import errors
from ._paths import built

CData: TypeAlias = Any

ffi: Any = cffi.FFI()
ffi.cdef(built("declarations.h").read_text(encoding="utf-8"))
try:
    # cffi closes it as Python shuts down, when an open store still has a thread running its code.
    lib: Any = ffi.dlopen(str(built("lib/libstepvault.so.0")), ffi.RTLD_NOW | ffi.RTLD_NODELETE)
except OSError as cause:
    raise ImportError(
        f"stepvault's C library does not load: {cause}\nOn Debian and Ubuntu it needs: "
        "apt-get install libjansson4 libssl3 liblz4-1 libxxhash0 liburing2 libaio1 libisal2, "
        "and libipsec-mb1 if it was built with that"
    ) from cause

# cffi resolves a name on first use, under a lock that it also holds while it parses a type. A
# finalizer that the garbage collector runs at that moment would wait for it for ever.
for _name in dir(lib):
    if _name.endswith(("_close", "_free")):
        getattr(lib, _name)

_ERRORS: dict[int, type[errors.Error]] = {
    getattr(lib, kind.status): kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, errors.Error) and kind is not errors.Error
}


def text(pointer: CData) -> str:
    return str(ffi.string(pointer), "utf-8", "backslashreplace")


def c_text(value: str, what: str) -> bytes:
    """`value` as a C string. `what` names it in the error."""
    try:
        if "\0" not in value:
            return value.encode()
    except UnicodeEncodeError:
        pass
    raise errors.InvalidError(f"{what} {value!r} holds a NUL or is not valid Unicode")


def error_for(status: int) -> errors.Error:
    """The exception for this thread's last failed call."""
    return _ERRORS.get(status, errors.Error)(text(lib.sv_error_message()))


def check(status: int) -> None:
    if status:
        raise error_for(status)


def new_handle(ctype: str, function: Callable[..., int], *arguments: Any) -> CData:
    """Calls a function whose last parameter receives a `ctype *`, and returns that."""
    out = ffi.new(f"{ctype} **")
    check(function(*arguments, out))
    return out[0]


class Callbacks:
    """Makes C callbacks and keeps them alive. An exception in one becomes a failed status, which
    the library takes to the other ranks, and `check` raises it again on this one."""

    def __init__(self, parent: "Callbacks | None" = None) -> None:
        """With a `parent`, exceptions go to its `check`."""
        self._alive: list[CData] = []
        self.raised: list[BaseException] = parent.raised if parent else []

    def make(self, ctype: CData, function: Callable[..., Any]) -> CData:
        """`function` gets the arguments after the context pointer."""
        raised = self.raised
        returns_status = ctype.result.kind == "enum"
        failed = False if ctype.result is ffi.typeof("bool") else None

        def call(_context: CData, *arguments: Any) -> Any:
            result = function(*arguments)
            return lib.SV_OK if returns_status else result

        # Unlike a try block, this also sees a signal handler raise before `call` has begun.
        def on_error(_kind: type, error: BaseException, trace: TracebackType | None) -> Any:
            raised.append(error.with_traceback(trace))
            return _set_error(error) if returns_status else failed

        self._alive.append(ffi.callback(ctype, call, onerror=on_error))
        return self._alive[-1]

    def bind(self, struct: CData, **functions: Callable[..., Any]) -> None:
        """Sets the named callback fields of `struct`, which is a pointer."""
        for field, function in functions.items():
            setattr(struct, field, self.make(ffi.typeof(getattr(struct, field)), function))

    def check(self, status: int) -> None:
        error = error_for(status) if status else None
        raised, self.raised[:] = self.raised[:], []
        for own in raised:
            if not isinstance(own, Exception):
                raise own
        if error is None:
            return
        own_error = raised[-1] if raised else None
        # The library's copy of a message may be cut short.
        if isinstance(own_error, errors.MismatchError) and type(own_error) is type(error):
            raise own_error
        raise error from own_error


def _set_error(error: BaseException) -> int:
    if isinstance(error, errors.Error):
        status, message = error.status, str(error)
    elif isinstance(error, Exception):
        status, message = "SV_ERR_INVALID", f"{type(error).__name__}: {error}"
    else:
        status, message = "SV_ERR_CANCELLED", f"stopped by {type(error).__name__}"
    return int(lib.sv_set_error(getattr(lib, status), message.encode(errors="backslashreplace")))

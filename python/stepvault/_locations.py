"""Where a store is: a folder, which may start with ~, or a URL."""

import os

from .errors import InvalidError


def encode_path(location: str | os.PathLike[str]) -> bytes:
    path = os.fsencode(location)
    if b"\0" in path:
        raise InvalidError(f"the location {location!r} holds a NUL")
    return os.path.expanduser(path)


def absolute(location: str | os.PathLike[str]) -> str:
    """The same however it is spelled, and in any working directory."""
    text = os.fsdecode(encode_path(location))
    return text if "://" in text or not text else os.path.realpath(text)

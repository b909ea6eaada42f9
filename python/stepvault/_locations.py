"""Where a store is: a folder, which may start with ~, or a URL."""

import os

from ._native import encode_path


def absolute(location: str | os.PathLike[str]) -> str:
    """The same however it is spelled, and in any working directory."""
    text = os.fsdecode(encode_path(location))
    return text if "://" in text or not text else os.path.realpath(text)

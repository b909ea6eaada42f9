"""Stepvault: a checkpoint store for large-model training.

    store = stepvault.Store("runs/gpt")
    state = {"model": model, "optim": optimizer}
    checkpoint = store.resume(state)
    store.save(step, state)

PyTorch and the C library are loaded when something first needs them.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from .errors import (
    CancelledError,
    CorruptionError,
    DeviceError,
    Error,
    ExistsError,
    FencedError,
    ForkedError,
    GroupError,
    InvalidError,
    MismatchError,
    NoSpaceError,
    NotAStoreError,
    NotFoundError,
    OutOfMemoryError,
    StorageError,
    StoreWarning,
    VersionError,
)

if TYPE_CHECKING:
    from .checkpoint import Checkpoint
    from .directives import Directives
    from .pending import Pending
    from .retention import Retention
    from .store import Store
    from .supervision import Detector, DivergedError, Watch
    from .wrappers import GlobalRNG, PerRank, Tagged

_MODULE_OF = {
    "Checkpoint": "checkpoint",
    "Detector": "supervision",
    "Directives": "directives",
    "DivergedError": "supervision",
    "GlobalRNG": "wrappers",
    "Pending": "pending",
    "PerRank": "wrappers",
    "Retention": "retention",
    "Store": "store",
    "Tagged": "wrappers",
    "Watch": "supervision",
}

__all__ = [
    "CancelledError",
    "Checkpoint",
    "CorruptionError",
    "Detector",
    "DeviceError",
    "Directives",
    "DivergedError",
    "Error",
    "ExistsError",
    "FencedError",
    "ForkedError",
    "GlobalRNG",
    "GroupError",
    "InvalidError",
    "MismatchError",
    "NoSpaceError",
    "NotAStoreError",
    "NotFoundError",
    "OutOfMemoryError",
    "Pending",
    "PerRank",
    "Retention",
    "StorageError",
    "Store",
    "StoreWarning",
    "Tagged",
    "VersionError",
    "Watch",
]


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)
    if name == "__version__":
        from ._native import lib, text

        return text(lib.sv_version())
    if name.isidentifier() and importlib.util.find_spec(f".{name}", __name__):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

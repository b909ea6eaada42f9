"""What goes around, or beside, the entries of a state."""

import random
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from ._dtypes import ROLE_CODES
from .errors import InvalidError

T = TypeVar("T")


class Tagged(Generic[T]):
    """Says what `value`, and all in it, is for, so that recovery can act on it.

    `parameter` is the weight that it belongs to, or that weight's name. Whatever is None keeps its
    default. A load puts a plain value into `value`.
    """

    def __init__(
        self,
        value: T,
        role: str | None = None,
        *,
        parameter: torch.Tensor | str | None = None,
        per_rank: bool | None = None,
    ) -> None:
        if role is not None and role not in ROLE_CODES:
            raise InvalidError(f"unknown role {role!r}; the roles are {', '.join(ROLE_CODES)}")
        self.value = value
        self.role = role
        self.parameter = parameter
        self.per_rank = per_rank

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value!r})"


class PerRank(Tagged[T]):
    """Each rank has a `value` of its own, and gets its own back."""

    def __init__(self, value: T, role: str | None = None) -> None:
        super().__init__(value, role, per_rank=True)


class GlobalRNG:
    """The process's own generators: PyTorch's for the CPU and the current CUDA device, Python's
    and NumPy's. It is per-rank."""

    def state_dict(self) -> dict[str, Any]:
        state = {
            "torch": torch.get_rng_state(),
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
        }
        if torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        torch.set_rng_state(state["torch"])
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.set_rng_state(state["cuda"])

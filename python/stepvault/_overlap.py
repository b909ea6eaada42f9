"""Guards the tensors that a save copies in the background."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from ._dtensor import local_of
from ._state import State
from .errors import InvalidError

_SAMPLES = 8


class Overlap:
    """Holds back the optimizers' next step, and notices any other write to their tensors.

    Version counters miss writes through `.data` and are raised only when an operation has ended,
    so a few elements of each tensor are compared as well.
    """

    def __init__(self, optimizers: Optimizer | Iterable[Optimizer]) -> None:
        self._given = optimizers
        self._optimizers: list[Optimizer] = []
        self._hooks: list[Any] = []
        self._names: list[str] = []
        self._counted: list[Tensor] = []
        self._versions: list[int] = []
        self._memory: list[torch.UntypedStorage] = []
        self._sample: Callable[[], Any] = lambda: np.empty((0, _SAMPLES))
        self._samples = self._sample()

    def submit(self, state: State, submit: Callable[[], None]) -> None:
        """Submits `state` with the optimizers' tensors deferred, and notes how they are now."""
        given = self._given
        self._optimizers = list(given) if isinstance(given, Iterable) else [given]
        state.deferrable = owned = [t for one in self._optimizers for t in _tensors_of(one)]
        submit()
        tensors = [state.tensors[row] for row in state.deferred_rows]
        self._names = [state.names[row] for row in state.deferred_rows]
        # A DTensor has a counter apart from its local tensor's.
        by_address = {local_of(tensor).data_ptr(): tensor for tensor in owned}
        addresses = list(map(Tensor.data_ptr, tensors))
        self._counted = tensors + [by_address[address] for address in addresses]
        self._versions = [tensor._version for tensor in self._counted]
        # `p.data = other` would free the memory that is being read.
        self._memory = list(map(Tensor.untyped_storage, tensors))
        if tensors:
            self._sample = _sampler(tensors, addresses)
            self._samples = self._sample()

    def hold_steps(self, wait: Callable[[], None]) -> None:
        def hook(*_arguments: Any) -> None:
            wait()

        # An optimizer has imported torch._dynamo already, and a compiled step must not trace this.
        eager = torch.compiler.disable(hook) if self._optimizers else hook
        self._hooks = [optimizer.register_step_pre_hook(eager) for optimizer in self._optimizers]

    def verify(self) -> None:
        """Runs on the background thread, once the tensors are copied."""
        changed = (self._sample() != self._samples).any(axis=1)
        changed |= (
            np.not_equal([tensor._version for tensor in self._counted], self._versions)
            .reshape(2, -1)
            .any(axis=0)
        )
        self._counted, self._memory = [], []
        if changed.any():
            raise InvalidError(
                f"{self._names[changed.argmax()]!r} ({changed.sum()} tensors in all) changed "
                "before it was copied, so nothing was saved. With overlap=, only optimizer.step() "
                "may change the optimizer's tensors; before anything else does, call "
                "pending.wait_copied()."
            )

    def release(self) -> None:
        for hook in self._hooks:
            hook.remove()


def _tensors_of(optimizer: Optimizer) -> list[Tensor]:
    if not isinstance(optimizer, Optimizer) or not hasattr(optimizer, "_optimizer_step_pre_hooks"):
        raise InvalidError(
            f"overlap= takes torch.optim optimizers, not {type(optimizer).__name__}. "
            "For a wrapper, pass the optimizer inside it."
        )
    tensors = [weight for group in optimizer.param_groups for weight in group["params"]]
    for entries in optimizer.state.values():
        if isinstance(entries, dict):
            tensors += [entry for entry in entries.values() if isinstance(entry, Tensor)]
    return [tensor for tensor in tensors if tensor.layout is torch.strided]


class _Memory:
    """Shows NumPy a stretch of the address space, so that one indexing reads from every tensor."""

    def __init__(self, start: int, size: int) -> None:
        self.__array_interface__ = {"data": (start, True), "shape": (size,), "typestr": "|u1"}


def _sampler(tensors: Sequence[Tensor], addresses: Sequence[int]) -> Callable[[], Any]:
    """Reads four bytes at each of several places from the start of each tensor to its end."""
    sizes = np.array([t.nbytes if t.is_contiguous() else t.element_size() for t in tensors])
    last = np.maximum(sizes - 1, 0)[:, None]
    words = (last * np.arange(_SAMPLES) // (_SAMPLES - 1)) & ~3
    places = np.minimum(words[:, :, None] + np.arange(4), last[:, :, None])
    places = places.reshape(len(tensors), -1) + np.array(addresses)[:, None]
    start = int(places.min())
    places -= start
    memory = np.asarray(_Memory(start, int(places.max()) + 1))
    return lambda: memory[places]

"""Ways to write to a tensor that its version counter does not see, while a save is copying it.

An alias that exists already has its tensor copied at once. Making one, with `.data` or `.numpy()`,
waits for the copy: PyTorch has no hook for those two, so they are shadowed for that long.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ._dtensor import local_of
from ._state import ORDINARY, State

_SHADOWED = ("data", "numpy")
_USERS_OF_OWN_MEMORY = 2  # a tensor, and the Python object of its storage


def exposed(state: State, owned: Mapping[int, Tensor]) -> Iterator[int]:
    """The addresses of those of the optimizers' tensors that may change before the next step."""
    if not owned:
        return
    for module in (inner for outer in state.modules for inner in outer.modules()):
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            yield local_of(module.weight).data_ptr()  # its forward pass rescales rows

    # DTensors and parts of flat buffers always have aliases, and a GPU's stall would be too long.
    count = torch._C._storage_Use_Count
    aliases = {
        address: more
        for address, tensor in owned.items()
        if type(tensor) in ORDINARY
        and (more := count(tensor.untyped_storage()._cdata) - _USERS_OF_OWN_MEMORY)
        and tensor.is_cpu
        and tensor.untyped_storage().nbytes() == tensor.nbytes
    }
    if aliases:
        split = set(map(Tensor.data_ptr, state.cut_from.values()))
        rows = ((tensor.data_ptr(), tensor) for tensor in state.tensors)
        saved = Counter(at for at, tensor in rows if owned.get(at) is not tensor)  # a state_dict()
        yield from (at for at, more in aliases.items() if more > saved[at] and at not in split)


class Hold:
    """Until it ends, a new alias of the memory of `tensors` first calls `wait`."""

    def __init__(self, tensors: Collection[Tensor], wait: Callable[[], None]) -> None:
        self._tensors, self._wait = tensors, wait
        _holds.add(self)
        _update_shadows()

    @functools.cached_property
    def memory(self) -> set[int | None]:
        return set(map(_memory_of, self._tensors)) - {None}

    def wait(self) -> None:
        self._wait()
        self.end()

    def end(self) -> None:
        _holds.discard(self)
        self._tensors = ()
        _update_shadows()


_holds: set[Hold] = set()


class _Shadow:
    """On the class it gives what it shadows, which tensor subclasses know by its identity."""

    def __init__(self, name: str) -> None:
        self._original = getattr(torch._C.TensorBase, name)

    def __get__(self, tensor: Tensor | None, kind: type | None = None) -> Any:
        if tensor is not None and not torch.compiler.is_compiling():
            memory = _memory_of(tensor)
            for hold in list(_holds):
                if memory in hold.memory:
                    hold.wait()
        return self._original.__get__(tensor, kind)

    def __set__(self, tensor: Tensor, value: Tensor) -> None:
        self._original.__set__(tensor, value)


def _update_shadows() -> None:
    for name in _SHADOWED:
        present = vars(Tensor).get(name)
        if _holds and present is None:
            setattr(Tensor, name, _Shadow(name))
        elif not _holds and isinstance(present, _Shadow):
            delattr(Tensor, name)


def _memory_of(tensor: Tensor) -> int | None:
    try:
        with torch._C.DisableTorchFunction():
            return int(getattr(tensor, "_local_tensor", tensor).untyped_storage()._cdata)
    except RuntimeError:  # sparse tensors and those inside vmap have none
        return None

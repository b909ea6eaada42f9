"""The names that weights have in a state, for the optimizers that refer to them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ._modules import identity


class Weights:
    def __init__(self, entries: dict[str, Any], module_names: Sequence[str]) -> None:
        # Backwards, so that a tied weight goes by its first name.
        self._tensors = [(n, e) for n, e in reversed(entries.items()) if isinstance(e, Tensor)]
        self._by_id = {id(tensor): name for name, tensor in self._tensors}
        self._by_memory: dict[object, str] | None = None
        self._prefixes = [f"{name}." for name in (*module_names, "model") if name]

    def name_of(self, weight: Tensor) -> str | None:
        if id(weight) in self._by_id:
            return self._by_id[id(weight)]
        # The state may hold model.state_dict() and not the model.
        if self._by_memory is None:
            self._by_memory = {identity(tensor): name for name, tensor in self._tensors}
        return self._by_memory.get(identity(weight))

    def prefix_to_drop(self, names: Sequence[str | None]) -> str:
        """An optimizer of the entry "model" alone is keyed as torch.distributed.checkpoint keys it.
        Other paths stay, as they may be all that tells two pipeline stages apart."""
        for prefix in self._prefixes:
            if f".{prefix}".endswith(".model.") and all(n and n.startswith(prefix) for n in names):
                return prefix
        return ""

    def keys_for(self, name: str) -> list[str]:
        """What the state of this weight may be stored under."""
        return [
            name,
            *(name[len(prefix) :] for prefix in self._prefixes if name.startswith(prefix)),
        ]

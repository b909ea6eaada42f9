"""A module's entries, under names that do not depend on how it is wrapped."""

import re
import sys
from typing import Any

from torch import Tensor, nn

from ._dtensor import local_of
from ._state import ORDINARY

_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_WRAPPER_PART = re.compile(r"(?<![^.])(?:_orig_mod|_checkpoint_wrapped_module)\.")


class ModuleState:
    def __init__(self, module: nn.Module) -> None:
        self.module = module = _unwrap(module)
        self._usual = type(module).state_dict is nn.Module.state_dict
        self.entries: dict[str, Any] = (
            module.state_dict(keep_vars=True) if self._usual else module.state_dict()
        )
        self.names = self._plain_names(list(self.entries))

    def weight_flags(self) -> list[bool]:
        """For each entry, whether it is a parameter."""
        if self._usual:
            return [isinstance(entry, nn.Parameter) for entry in self.entries.values()]
        known = {identity(weight) for weight in self.module.parameters()}
        return [isinstance(e, Tensor) and identity(e) in known for e in self.entries.values()]

    def needs_load_call(self) -> bool:
        """Whether filling the entries in place leaves anything for load_state_dict to do. It takes
        time in the square of the number of a module's children."""
        own: set[int] = set()
        for module in self.module.modules():
            kind = type(module)
            if (
                module._load_state_dict_pre_hooks
                or module._load_state_dict_post_hooks
                or kind.load_state_dict is not nn.Module.load_state_dict
                or not kind._load_from_state_dict.__module__.startswith("torch.nn.modules.")
            ):
                return True
            own.update(map(id, module._parameters.values()), map(id, module._buffers.values()))
        return not own.issuperset(map(id, self.entries.values()))

    def load(self) -> None:
        self.module.load_state_dict(self.entries)

    def _plain_names(self, keys: list[str]) -> list[str]:
        joined = ".".join(["", *keys])
        if ".module." in joined:
            # Only a wrapper's "module" goes; a model may have a child of that name.
            found = self.module.named_modules(remove_duplicate=False)
            for path in reversed([path for path, child in found if isinstance(child, _PARALLEL)]):
                old = f"{path}.module."
                keys = [f"{path}.{k[len(old) :]}" if k.startswith(old) else k for k in keys]
        if "_orig_mod." in joined or "_checkpoint_wrapped_module." in joined:
            keys = [_WRAPPER_PART.sub("", key) for key in keys]
        return keys


def identity(tensor: Tensor) -> object:
    """The same for a tensor and its detached copies."""
    local = local_of(tensor)
    try:
        address = local.data_ptr() if type(local) in ORDINARY else 0
        return (address, local.shape, local.stride(), local.dtype) if address else id(tensor)
    except RuntimeError:  # a sparse tensor has no address
        return id(tensor)


def _unwrap(module: nn.Module) -> nn.Module:
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    if isinstance(module, _PARALLEL):
        return _unwrap(module.module)
    if dynamo and isinstance(module, dynamo.OptimizedModule):
        return _unwrap(module._orig_mod)
    return module

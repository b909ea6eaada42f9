"""Objects that hand over their state and take it back."""

import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.optim import Optimizer

from ._dtypes import Label
from ._state import refusal
from .errors import Error
from .wrappers import GlobalRNG, Tagged


class Access(NamedTuple):
    role: str
    get: Callable[[], Any]
    set: Callable[[Any], object]

    def label(self, outer: Label, shared: bool) -> Label:
        """Generators and data loaders are per-rank, unless the user has said that they are not."""
        return outer._replace(
            role=self.role if outer.role == "other" else outer.role,
            per_rank=outer.per_rank or (self.role in ("rng", "data_position") and not shared),
        )


def access_to(item: Any) -> Access | None:
    if isinstance(item, torch.Generator):
        return Access("rng", item.get_state, item.set_state)
    if isinstance(item, np.random.RandomState):
        return Access("rng", lambda: item.get_state(legacy=False), item.set_state)
    if isinstance(item, random.Random):
        return Access("rng", item.getstate, item.setstate)
    if isinstance(item, np.random.Generator):
        bits = item.bit_generator
        return Access("rng", lambda: bits.state, lambda state: setattr(bits, "state", state))
    if isinstance(item, type) or not all(
        callable(getattr(item, method, None)) for method in ("state_dict", "load_state_dict")
    ):
        return None
    loaders = sys.modules.get("torchdata.stateful_dataloader")
    if loaders and isinstance(item, loaders.StatefulDataLoader):
        return Access("data_position", item.state_dict, lambda state: _load_loader(item, state))
    roles = (
        (GlobalRNG, "rng"),
        (torch.optim.lr_scheduler.LRScheduler, "schedule"),
        (torch.amp.GradScaler, "loss_scale"),
        (torch.utils.data.DataLoader, "data_position"),
    )
    role = next((role for kind, role in roles if isinstance(item, kind)), "other")
    return Access(role, item.state_dict, item.load_state_dict)


def local_optimizer(optimizer: Optimizer) -> Optimizer:
    """For a ZeroRedundancyOptimizer, the one inside that has this rank's state. Saved by name, that
    needs no consolidation and loads on any number of ranks."""
    module = sys.modules.get("torch.distributed.optim")
    is_zero = module and isinstance(optimizer, module.ZeroRedundancyOptimizer)
    return getattr(optimizer, "optim", optimizer) if is_zero else optimizer


def copy_settings(source: Optimizer, target: Optimizer) -> None:
    if source is not target:
        for given, group in zip(source.param_groups, target.param_groups, strict=True):
            group.update({k: v for k, v in given.items() if k not in ("params", "param_names")})


def tagged_label(item: Tagged[Any], outer: Label, parameter: str | None) -> Label:
    return outer._replace(
        role=item.role or outer.role,
        parameter=parameter or outer.parameter,
        per_rank=outer.per_rank or bool(item.per_rank),
    )


def call_user(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the state's own code, and says where it failed."""
    try:
        return function(*arguments)
    except Error:
        raise
    except Exception as cause:
        raise refusal(name, f"it raised {type(cause).__name__}: {cause}") from cause


def _load_loader(loader: Any, state: dict[str, Any]) -> None:
    """The loader's next iterator draws a seed, which an uninterrupted run drew before the save.
    Drawn again, it would shift every later random number, dropout's included."""

    def make_iterator() -> Any:
        del loader._get_iterator
        generators = [torch.default_generator, *filter(None, [loader.generator])]
        states = [generator.get_state() for generator in generators]
        iterator = loader._get_iterator()
        for generator, before in zip(generators, states, strict=True):
            generator.set_state(before)
        return iterator

    loader.load_state_dict(state)
    loader._get_iterator = make_iterator

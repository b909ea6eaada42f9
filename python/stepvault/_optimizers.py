"""Plans the load of an optimizer, which may not have any state yet."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from . import _dtensor
from ._build import NOTHING, Builder, Later, allocate_on_cpu
from ._contents import dtype_of
from ._objects import call_user, copy_settings, local_optimizer
from ._plan import Plan
from ._tree import join
from ._weights import Weights

# These say which weights a group has and how a step is computed here, so the code decides them.
_NEVER_LOADED = {"params", "param_names", "foreach", "fused", "capturable", "differentiable"}
# torch.optim keeps these on the CPU unless it is fused or capturable.
_HOST_SCALARS = (".step", ".mu_product")
_LIKE_THE_WEIGHT = (".exp_avg", ".exp_avg_sq", ".momentum_buffer", ".square_avg", ".sum")


def plan_optimizer(
    name: str, optimizer: Optimizer, plan: Plan, builder: Builder, weights: Weights
) -> None:
    stored = builder.stored
    if stored.keys(name) is None and not stored.under(name):
        plan.missing(name)
        return
    node = stored.nodes.get(join(name, "param_groups"))
    if node and node[0] == "list" and node[1] != len(optimizer.param_groups):
        plan.problems.append(
            f"{name!r} has {node[1]} parameter groups in the checkpoint, "
            f"and {len(optimizer.param_groups)} in the state"
        )
        return
    local = local_optimizer(optimizer)
    _OptimizerPlan(name, local, plan, builder, weights).make()
    plan.actions.append(lambda: copy_settings(local, optimizer))


class _OptimizerPlan:
    def __init__(
        self, name: str, optimizer: Optimizer, plan: Plan, builder: Builder, weights: Weights
    ) -> None:
        self._name, self._optimizer = name, optimizer
        self._plan, self._builder, self._weights = plan, builder, weights
        self._stored = builder.stored
        self._settings: list[dict[str, Later]] = []
        self._states: dict[Any, Later] = {}
        self._others: dict[str, Later] = {}
        self._keys: set[Any] = set()  # of this rank's weights
        self._listed: set[Any] = set()  # of all ranks' weights

    def make(self) -> None:
        for index, group in enumerate(self._optimizer.param_groups):
            path = join(self._name, f"param_groups.{index}")
            self._settings.append(self._plan_settings(path, group))
            for weight, key in self._match(path, group):
                self._plan_state(weight, key, group)
        self._builder.allocate = allocate_on_cpu
        for key in self._stored.keys(join(self._name, "state")) or ():
            if key not in self._keys and key not in self._listed:
                self._add(self._states, key, join(self._name, f"state.{key}"))
        for key in self._stored.keys(self._name) or ():
            if key not in ("state", "param_groups"):
                self._add(self._others, key, join(self._name, key))
        self._plan.actions.append(lambda: call_user(self._name, self._apply))

    def _add(self, laters: dict[Any, Later], key: Any, path: str, like: Any = NOTHING) -> None:
        if later := self._builder.build(path, like):
            laters[key] = later

    def _plan_settings(self, path: str, group: dict[str, Any]) -> dict[str, Later]:
        self._builder.allocate = allocate_on_cpu
        saved = self._stored.keys(path)
        settings: dict[str, Later] = {}
        for key in group if saved is None else saved:
            self._add(settings, key, join(path, key), group.get(key, NOTHING))
        for key, default in self._optimizer.defaults.items():
            # Switches come and go between versions of PyTorch; numbers mean another optimizer.
            if saved and key not in saved and not isinstance(default, bool | None):
                self._plan.missing(join(path, key))
        return settings

    def _match(self, path: str, group: dict[str, Any]) -> list[tuple[Tensor, Any]]:
        """The key that each weight's state is stored under."""
        reader = Builder(self._stored, None, self._builder.rank, self._builder.ranks)
        later = reader.build(join(path, "params"))
        saved = list(later()) if later else None
        known = set(saved or ())
        self._listed.update(known)
        pairs = []
        for position, weight in enumerate(group["params"]):
            name = self._weights.name_of(weight)
            keys = self._weights.keys_for(name) if name else []
            keys += group.get("param_names", ())[position : position + 1]
            if saved is None:
                found = [
                    key for key in keys if self._stored.under(join(self._name, f"state.{key}"))
                ]
            else:
                found = [key for key in keys if key in known]
                # Where either side has no name, the order is all there is to go by.
                same_size = len(saved) == len(group["params"])
                if not found and same_size and (not keys or type(saved[position]) is int):
                    found = [saved[position]]
                if not found:
                    self._plan.problems.append(
                        f"{path!r} has {name or position!r} in the state, but not in the checkpoint"
                    )
            pairs += [(weight, key) for key in found[:1]]
        return pairs

    def _plan_state(self, weight: Tensor, key: Any, group: dict[str, Any]) -> None:
        if key in self._keys:
            return
        self._keys.add(key)
        path, builder = join(self._name, f"state.{key}"), self._builder
        present = self._optimizer.state.get(weight, {})
        on_device = bool(group.get("fused") or group.get("capturable"))
        splits = self._plan.state.splits
        splits.follow(path, self._weights.name_of(weight))
        local = splits.of(path)

        def allocate(name: str, shape: tuple[int, ...], dtype: torch.dtype, _like: Any) -> Tensor:
            if name.endswith(_LIKE_THE_WEIGHT) and _is_builtin(self._optimizer):
                self._plan.compare(name, shape, weight.dtype, weight)
            old, shape = present.get(name[len(path) + 1 :]), splits.local_shape(name, shape)
            if isinstance(old, Tensor) and old.shape == shape and old.dtype == dtype:
                return old
            new = _new_state(weight, shape, dtype, on_device or not name.endswith(_HOST_SCALARS))
            return new.zero_() if local else new  # a load leaves padding as it is

        # The state of a flat buffer is stored as a dict of tensors, and is one tensor here.
        for entry in (self._stored.keys(path) or ()) if local and local.flat else ():
            name = join(path, entry)
            keys = self._stored.keys(name)
            if keys and (info := self._stored.tensor(join(name, keys[0]))):
                builder.ready[name] = allocate(name, weight.shape, dtype_of(info), None)
                self._plan.state.add(name, builder.ready[name])

        builder.allocate, dropped = allocate, len(builder.dropped)
        later = builder.build(path)
        # Optimizers make all of a weight's state at once, so what is left of it is of no use.
        if later and len(builder.dropped) == dropped:
            self._states[weight] = later

    def _apply(self) -> None:
        optimizer = self._optimizer
        groups = [
            self._merged(index, group, settings)
            for index, (group, settings) in enumerate(
                zip(optimizer.param_groups, self._settings, strict=True)
            )
        ]
        state = {key: later() for key, later in self._states.items()}
        if self._others or _has_own_loading(optimizer):
            weights = [weight for group in groups for weight in group["params"]]
            number = {weight: index for index, weight in enumerate(weights)}
            optimizer.load_state_dict(
                {key: later() for key, later in self._others.items()}
                | {
                    "state": {number.get(key, key): entry for key, entry in state.items()},
                    "param_groups": [
                        g | {"params": [number[w] for w in g["params"]]} for g in groups
                    ],
                }
            )
            return
        # load_state_dict would round FP32 moments to the type of a BF16 weight.
        for group, merged in zip(optimizer.param_groups, groups, strict=True):
            group.update(merged)
        optimizer.__setstate__(
            {"state": defaultdict(dict, state), "param_groups": optimizer.param_groups}
        )

    def _merged(
        self, index: int, group: dict[str, Any], settings: dict[str, Later]
    ) -> dict[str, Any]:
        merged, changes = dict(group), []
        for key, later in settings.items():
            if key in _NEVER_LOADED or (key in group and key in self._plan.kept_hyperparameters):
                continue
            old, new = group.get(key, NOTHING), later()
            if old is not NOTHING and not _is_scheduled(key, settings) and _differ(old, new):
                changes.append(f"{key}={new!r} in place of {old!r}")
            if isinstance(old, Tensor) and isinstance(new, Tensor | float):
                # A compiled or captured step holds on to this tensor.
                old.detach().copy_(torch.as_tensor(new, dtype=old.dtype))
            else:
                merged[key] = new
        if changes:
            self._plan.warn(
                f"{self._name!r}, group {index}, now has the checkpoint's {', '.join(changes)}. "
                "To keep the values in the code, name them in keep_hyperparameters."
            )
        return merged


def _new_state(
    weight: Tensor, shape: tuple[int, ...], dtype: torch.dtype, on_device: bool
) -> Tensor:
    if _dtensor.is_dtensor(weight) and len(shape) == weight.dim() and (shape or on_device):
        return _dtensor.empty_like(weight, shape, dtype)
    if not on_device:
        return torch.empty(shape, dtype=dtype, device="cpu")
    if weight.shape == shape:
        return torch.empty_like(weight, dtype=dtype)
    return torch.empty(shape, dtype=dtype, device=weight.device)


def _is_builtin(optimizer: Optimizer) -> bool:
    return type(optimizer).__module__.startswith("torch.optim.")


def _has_own_loading(optimizer: Optimizer) -> bool:
    return type(optimizer).load_state_dict is not Optimizer.load_state_dict or bool(
        optimizer._optimizer_load_state_dict_pre_hooks
        or optimizer._optimizer_load_state_dict_post_hooks
    )


def _is_scheduled(key: str, settings: dict[str, Later]) -> bool:
    """Whether the key is expected to have moved on from the value in the code."""
    marker = {"lr": "initial_lr", "betas": "max_momentum", "momentum": "max_momentum"}.get(key)
    return marker in settings


def _differ(old: Any, new: Any) -> bool:
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) != len(new) or any(map(_differ, old, new))
    return bool(torch.as_tensor(old != new).any())

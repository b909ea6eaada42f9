"""Turns a DCP save plan into a State, with the names, roles and tree that a Store would give."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem

from . import _leaves, _tree
from ._dtypes import PLAIN, Label
from ._flatten import flatten, state_role
from ._state import ORDINARY, State, Value, refusal
from .errors import InvalidError

Path: TypeAlias = tuple[str | int, ...]  # an int is a place in a list

# Stands in the tree for a tensor, or for a value that another rank writes.
_ELSEWHERE = torch.empty(0, device="cpu")
_WEIGHT = Label("weight")
_MAX_SIBLINGS = 64
_GROUPS = re.compile(r"(|.*?\.)param_groups\.")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


def fill(state: State, plan: SavePlan, planner: SavePlanner) -> None:
    paths = _paths(plan)
    labels, values, whole = _labels(paths), {}, whole_tensors(planner, DefaultSavePlanner)
    for item in plan.items:
        name = item.index.fqn
        if name in whole:
            state.add(name, whole[name], labels.get(name, PLAIN))
        elif isinstance(data := planner.resolve_data(item), Tensor):
            _add_part(state, item, data, labels.get(name, PLAIN))
        else:
            values[name] = _unpickle(name, data)
    flatten(_nest(paths, values), _Labeller(state, labels))
    for name, value in values.items():
        _require_plain(name, value)


def whole_tensors(planner: Any, default: type[Any]) -> dict[str, Tensor]:
    """Those that DCP's own planner would hand over as they are. Asking it for one takes longer
    than storing a small tensor does."""
    if type(planner) is not default or any(map(callable, vars(planner).values())):
        return {}
    return {name: item for name, item in planner.state_dict.items() if type(item) in ORDINARY}


class _Labeller(State):
    """Passes on to another State what `flatten` finds, less the stand-ins."""

    def __init__(self, target: State, labels: Mapping[str, Label]) -> None:
        super().__init__()
        self._target, self._label_of = target, labels

    def add(self, name: str, tensor: Tensor, label: Label = PLAIN) -> None:
        if tensor is not _ELSEWHERE:
            self._target.add(name, tensor, self._label(name, label))

    def set(self, name: str, value: Value, label: Label = PLAIN) -> None:
        self._target.set(name, value, self._label(name, label))

    def _label(self, name: str, default: Label) -> Label:
        """An item of a tuple, such as Adam's betas, goes with the tuple."""
        return self._label_of.get(name) or self._label_of.get(name.rpartition(".")[0], default)


def _add_part(state: State, item: WriteItem, data: Tensor, label: Label) -> None:
    name, about = item.index.fqn, item.tensor_data
    if about is None or data.shape != about.chunk.sizes:
        raise refusal(name, f"the planner gave a tensor of shape {list(data.shape)} unplanned")
    if data.shape == about.size:
        state.add(name, data, label)
    else:
        offset = about.chunk.offsets if data.numel() else [0] * data.dim()
        state.add_box(name, data, label, about.size, offset)


def _unpickle(name: str, data: Any) -> Any:
    """The planner pickled this a moment ago, in this process."""
    try:
        data.seek(0)
        return torch.load(data, weights_only=False)
    except Exception as cause:
        raise refusal(name, f"the planner did not serialise it with torch.save: {cause}") from cause


def _require_plain(name: str, item: Any) -> None:
    """`flatten` stores an object's state_dict, which DCP would load in place of the object."""
    if type(item) in _tree.MAPPING_TYPES | _tree.SEQUENCE_TYPES:
        for child in item.values() if isinstance(item, dict) else item:
            _require_plain(name, child)
    elif not isinstance(item, Tensor):
        try:
            _leaves.encode(item, inline=False)
        except InvalidError:
            raise refusal(
                name,
                f"DCP would pickle this {type(item).__name__}. Put its state there, move it to "
                "the top level of the state, or use stepvault.Store.",
            ) from None


def _paths(plan: SavePlan) -> dict[str, Path]:
    given = plan.planner_data or {}
    if not isinstance(given, dict) or not all(type(path) is tuple for path in given.values()):
        raise InvalidError(
            "the planner's planner_data is not DefaultSavePlanner's map of paths, so it cannot be "
            "stored without pickle. Put what it holds in the state."
        )
    paths = {name: path for name, path in given.items() if ".".join(map(str, path)) == name}
    return paths | {i.index.fqn: (i.index.fqn,) for i in plan.items if i.index.fqn not in paths}


def _labels(names: Collection[str]) -> dict[str, Label]:
    """An optimizer shows as `param_groups` beside `state.PARAMETER.KEY`."""
    labels = {}
    for prefix in {
        found[1] for name in names if "param_groups." in name and (found := _GROUPS.match(name))
    }:
        weight_of = functools.cache(weight_finder(names, prefix))
        groups, states = f"{prefix}param_groups.", f"{prefix}state."
        for name in names:
            if name.startswith(groups):
                labels[name] = Label("optimizer")
            elif name.startswith(states):
                parameter, _, key = name.removeprefix(states).rpartition(".")
                labels[name] = Label(state_role(key), weight := weight_of(parameter))
                if weight:
                    labels[weight] = _WEIGHT
    return labels


def weight_finder(names: Collection[str], optimizer: str) -> Callable[[str], str | None]:
    """Looks for a parameter in the entries beside the optimizer."""
    parent = optimizer[: optimizer.rfind(".", 0, -1) + 1]
    inside = (name.removeprefix(parent) for name in names if name.startswith(parent))
    siblings = list(dict.fromkeys(f"{parent}{name.partition('.')[0]}." for name in inside))

    def find(parameter: str) -> str | None:
        if (usual := f"{parent}model.{parameter}") in names:
            return usual
        candidates = (home + parameter for home in [parent, *siblings[:_MAX_SIBLINGS]])
        found = [name for name in candidates if name in names]
        # A model and its moving average have the same keys.
        return found[0] if len(found) == 1 else None

    return find


class _Branch(dict[str | int, Any]):
    pass


def _nest(paths: Mapping[str, Path], values: Mapping[str, Any]) -> Any:
    root = _Branch()
    for name, path in paths.items():
        branch = root
        for key in path[:-1]:
            branch = branch.get(key) or branch.setdefault(key, _Branch())
        branch[path[-1]] = values.get(name, _ELSEWHERE)
    return _containers(root)


def _containers(branch: Any) -> Any:
    if not isinstance(branch, _Branch):
        return branch
    children = {key: _containers(child) for key, child in branch.items()}
    if places := [key for key in children if isinstance(key, int)]:
        # A gap is an empty dict, of which DCP keeps nothing.
        return [children.get(place, {}) for place in range(max(places) + 1)]
    # DCP has made every key a string. Optimizers and schedulers have dicts keyed by numbers.
    if all(_INTEGER.fullmatch(str(key)) for key in children):
        return {int(key): child for key, child in children.items()}
    return children

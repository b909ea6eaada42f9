"""Turns a nested state into named tensors, values and a tree."""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from . import _leaves, _tree
from ._dtypes import PLAIN, Label
from ._objects import access_to, call_user, copy_settings, local_optimizer, tagged_label
from ._state import State, refusal
from ._tree import TREE, Tree, join
from ._weights import Weights
from .errors import InvalidError
from .layout import Parallel, Split, module_state
from .wrappers import Tagged

_STATE_ROLES = {
    key: role
    for role, keys in {
        "step_count": "step",
        "moment1": "exp_avg momentum_buffer grad_avg",
        "moment2": "exp_avg_sq max_exp_avg_sq exp_avg_sq_row exp_avg_sq_col square_avg acc_delta "
        "exp_inf sum variance row_var col_var",
        "master": "master_param master_weight fp32_param",
    }.items()
    for key in keys.split()
}


def state_role(key: object) -> str:
    """The role of an entry in a parameter's optimizer state."""
    return _STATE_ROLES.get(str(key), "optimizer")


@functools.lru_cache(maxsize=1 << 16)
def _state_label(key: object, weight: str | None, per_rank: bool) -> Label:
    return Label(state_role(key), weight, per_rank)


def flatten(root: Any, state: State) -> None:
    """Adds all that is in `root` to `state`."""
    walk = _Walk(state)
    flattener = _Flattener(walk, Tree(), None)
    flattener.visit("", root, PLAIN, 0)
    walk.finish()
    if TREE in "\0".join(walk.entries):
        raise refusal(next(name for name in walk.entries if TREE in name), f"{TREE} is reserved")
    for name, local in state.splits.buffers.items():
        flattener.tree.nodes[name] = ["dict", local.keys()]
    data = flattener.tree.encode()
    state.set(_tree.value_name(data), data)


class _Walk:
    """What the shared tree and the per-rank ones have in common."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.entries: dict[str, Any] = {}
        self.module_names: list[str] = []
        self.parameter_of: dict[str, str] = {}  # of tagged tensors, such as masters
        # What refers to weights waits until they all have names. Generators are read last, because
        # asking a data loader for its state can draw from them.
        self.tagged: list[Callable[[Weights], None]] = []
        self.optimizers: list[Callable[[Weights], None]] = []
        self.generators: list[Callable[[], None]] = []
        self.rank_trees: list[tuple[str, Tree, Label]] = []

    def finish(self) -> None:
        while waiting := self.tagged or self.optimizers:
            weights = Weights(self.entries, self.module_names)
            while waiting:
                waiting.pop(0)(weights)
        for visit in self.generators:
            visit()
        for name, tree, label in self.rank_trees:
            if tree.nodes:
                data: Any = _leaves.encode(tree.encode(), inline=True)[1]
                self.state.add(join(name, TREE), data, label)


class _Flattener:
    def __init__(self, walk: _Walk, tree: Tree, rank_root: str | None) -> None:
        self.walk = walk
        self.tree = tree
        self._rank_root = rank_root

    def visit(self, name: str, item: Any, label: Label, depth: int) -> None:
        if name in self.walk.entries:
            raise refusal(name, "two entries have this name. Rename one of their keys.")
        if depth > _tree.MAX_DEPTH:
            raise refusal(name[:80], f"it contains itself or is nested over {_tree.MAX_DEPTH} deep")
        self.walk.entries[name] = item
        self._describe(name, item, label, depth + 1)

    def _describe(
        self, name: str, item: Any, label: Label, depth: int, shared: bool = False
    ) -> None:
        kind = type(item)
        if label.per_rank and self._rank_root is None:
            self.tree.per_rank.append(name)
            inner = _Flattener(self.walk, Tree(), name)
            self.walk.rank_trees.append((name, inner.tree, _label_with_role(item, label)))
            inner._describe(name, item, label, depth)
        elif kind in _tree.MAPPING_TYPES:
            self._mapping(name, item, label, depth)
        elif kind in _tree.SEQUENCE_TYPES:
            self._sequence(name, item, label, depth)
        elif isinstance(item, Tensor):
            self._tensor(name, item, label)
        elif kind in (float, bool, int, str) or item is None:
            self._leaf(name, item, label)
        elif isinstance(item, Split):
            self._tensor(name, item.register(name, self.walk.state.splits), label)
        elif isinstance(item, nn.Module | Parallel):
            self._module(name, item, label, depth)
        elif isinstance(item, Optimizer):
            self.walk.optimizers.append(lambda w: self._optimizer(name, item, label, depth, w))
        elif isinstance(item, Tagged):
            self._tagged(name, item, label, depth)
        elif access := access_to(item):
            label = access.label(label, shared)

            def describe() -> None:
                self._describe(name, call_user(name, access.get), label, depth)

            if access.role == "rng":
                self.walk.generators.append(describe)
            else:
                describe()
        else:
            self._leaf(name, item, label)

    def _mapping(self, name: str, item: Mapping[Any, Any], label: Label, depth: int) -> None:
        self._note_keys(name, item)
        entries, add, prefix = self.walk.entries, self.walk.state.add, join(name, "")
        for key, child in item.items():
            path = f"{prefix}{key}"
            # The commonest case by far, spared three calls.
            if type(child) is Tensor and path not in entries and label is PLAIN:
                entries[path] = child
                add(path, child, label)
            else:
                self.visit(path, child, label, depth)

    def _note_keys(self, name: str, item: Mapping[Any, Any]) -> None:
        if set(map(type, item)) - {str, int}:
            for key in filter(lambda key: not _tree.is_key(key), item):
                raise refusal(name, f"its key {key!r} is not a str, number, None or tuple of them")
        node = self.tree.nodes[name] = [type(item).__name__, list(item)]
        if isinstance(item, defaultdict):
            known = [text for text, f in _tree.FACTORIES.items() if f is item.default_factory]
            if not known:
                raise refusal(name, "its default_factory cannot be stored. Use dict() on it.")
            node += known

    def _sequence(self, name: str, item: Any, label: Label, depth: int) -> None:
        kind = type(item)
        if name and kind in (list, tuple) and (packed := _leaves.pack_numbers(item)) is not None:
            self.tree.nodes[name] = [f"number {kind.__name__}"]
            self.walk.state.add(name, packed, label)
            return
        self.tree.nodes[name] = [
            kind.__name__,
            len(item),
            *([item.maxlen] if kind is deque else []),
        ]
        # The order within a set differs from one process to the next.
        for index, child in enumerate(sorted(item, key=repr) if kind in (set, frozenset) else item):
            self.visit(join(name, index), child, label, depth)

    def _tensor(self, name: str, item: Tensor, label: Label) -> None:
        _require_name(name)
        if isinstance(item, nn.Parameter):
            self.tree.nodes[name] = ["Parameter", item.requires_grad]
            label = _with_default_role(label, "weight")
        if label.role == "master" and label.parameter:
            self.walk.parameter_of[name] = label.parameter
        self.walk.entries[name] = item
        self.walk.state.add(name, item, label)

    def _leaf(self, name: str, item: Any, label: Label) -> None:
        inline = self._rank_root not in (None, name)
        try:
            node, payload = _leaves.encode(item, inline)
        except InvalidError as cause:
            raise refusal(name, str(cause)) from None
        _require_name(name)
        if node:
            self.tree.nodes[name] = node
        if isinstance(payload, Tensor):
            self.walk.state.add(name, payload, label)
        elif inline:
            self.tree.values[name] = payload
        else:
            self.walk.state.set(name, payload, label)

    def _tagged(self, name: str, item: Tagged[Any], label: Label, depth: int) -> None:
        def describe(parameter: str | None) -> None:
            inner = tagged_label(item, label, parameter)
            self.walk.state.splits.follow(name, parameter)
            self._describe(name, item.value, inner, depth, shared=item.per_rank is False)

        def describe_later(weights: Weights) -> None:
            assert isinstance(item.parameter, Tensor)
            if (parameter := weights.name_of(item.parameter)) is None:
                raise refusal(name, "its parameter is not in the state. Give that weight's name.")
            describe(parameter)

        if isinstance(item.parameter, Tensor):
            self.walk.tagged.append(describe_later)
        elif named := item.parameter:
            self.walk.tagged.append(lambda _: describe(named))
        else:
            describe(None)

    def _module(self, name: str, item: nn.Module | Parallel, label: Label, depth: int) -> None:
        module = call_user(name, module_state, item, name, self.walk.state.splits)
        self.walk.module_names.append(name)
        if isinstance(item, nn.Module):
            self.walk.state.modules.append(item)
        self.tree.nodes[name] = ["OrderedDict", module.names]
        labels = _with_default_role(label, "buffer"), _with_default_role(label, "weight")
        entries, add, prefix = self.walk.entries, self.walk.state.add, join(name, "")
        found = zip(module.names, module.entries.values(), module.weight_flags(), strict=True)
        for key, child, is_weight in found:
            path = prefix + key
            if isinstance(child, Tensor) and path not in entries:
                entries[path] = child
                add(path, child, labels[is_weight])
            else:
                self.visit(path, child, label, depth)

    def _optimizer(
        self, name: str, item: Optimizer, label: Label, depth: int, weights: Weights
    ) -> None:
        local = local_optimizer(item)
        copy_settings(item, local)  # a scheduler sets the outer ones
        packed = call_user(name, local.state_dict)
        owners = _owners(local, packed, weights)
        self._note_keys(name, dict(packed))
        general = _with_default_role(label, "optimizer")
        for key, child in packed.items():
            if key not in ("state", "param_groups"):
                self.visit(join(name, key), child, general, depth)

        groups = join(name, "param_groups")
        self.tree.nodes[groups] = ["list", len(packed["param_groups"])]
        for index, group in enumerate(packed["param_groups"]):
            self._note_keys(join(groups, index), group)
            for key, child in group.items():
                path = f"{groups}.{index}.{key}"
                if key == "params":
                    self.tree.nodes[path] = ["names", [owners[number][0] for number in child]]
                elif key == "param_names":
                    self.tree.nodes[path] = ["names", list(child)]
                else:
                    self.visit(path, child, general, depth)

        keys = []
        for number, entries in packed["state"].items():
            key, weight = owners.get(number, (number, None))
            keys.append(key)
            self.walk.state.splits.follow(join(name, f"state.{key}"), weight)
            weight = self.walk.parameter_of.get(weight or "", weight)
            self._parameter_state(join(name, f"state.{key}"), entries, general, weight, depth)
        self.tree.nodes[join(name, "state")] = ["dict", keys]

    def _parameter_state(
        self, name: str, entries: Any, general: Label, weight: str | None, depth: int
    ) -> None:
        if type(entries) is not dict:
            self.visit(name, entries, general._replace(parameter=weight), depth)
            return
        self.tree.nodes[name] = ["dict", list(entries)]
        known, add = self.walk.entries, self.walk.state.add
        for key, child in entries.items():
            path, label = f"{name}.{key}", _state_label(key, weight, general.per_rank)
            if not isinstance(child, Tensor) or path in known:
                self.visit(path, child, label, depth)
            elif child.is_sparse:  # SGD's momentum of a sparse embedding
                self.visit(path, [child._indices(), child._values()], label, depth)
                self.tree.nodes[path] = ["sparse", 2, child.shape, child.is_coalesced()]
            else:
                known[path] = None
                add(path, child, label)


def _owners(
    optimizer: Optimizer, packed: dict[str, Any], weights: Weights
) -> dict[Any, tuple[Any, str | None]]:
    """For each number in the optimizer's state_dict, its key and the name of its weight."""
    numbers, given_names = [], []
    names: list[str | None] = []
    for group, live in zip(packed["param_groups"], optimizer.param_groups, strict=True):
        numbers += group["params"]
        given_names += group.get("param_names", group["params"])
        names += map(weights.name_of, live["params"])
    dropped = len(weights.prefix_to_drop(names))
    return {
        number: (name[dropped:] if name else given, name)
        for number, given, name in zip(numbers, given_names, names, strict=True)
    }


def _with_default_role(label: Label, role: str) -> Label:
    return label._replace(role=role) if label.role == "other" else label


def _label_with_role(item: Any, label: Label) -> Label:
    """A tree has the role of what it describes, so that recovery takes or drops them together."""
    access = None if isinstance(item, nn.Module | Optimizer) else access_to(item)
    return access.label(label, False) if access else label


def _require_name(name: str) -> None:
    if not name:
        raise refusal(name, 'a lone tensor or value has no name. Use a dict: {"name": it}.')

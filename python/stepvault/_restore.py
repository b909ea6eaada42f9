"""Plans the load of a checkpoint into a nested state, in place."""

import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from . import _leaves, _tree
from ._build import NOTHING, Builder, Later, allocate_on_cpu
from ._dtensor import is_dtensor, local_of
from ._dtypes import PLAIN, Label
from ._objects import Access, access_to, call_user, tagged_label
from ._optimizers import plan_optimizer
from ._plan import Plan
from ._state import ORDINARY, refusal
from ._tree import join
from .errors import InvalidError
from .layout import Parallel, Split, module_state
from .wrappers import Tagged

_CONTAINERS = (dict, list, tuple, deque)


def restore(root: Any, plan: Plan, rank: int) -> None:
    builder = Builder(plan.stored, plan.state, rank, plan.ranks)
    if _Restorer(plan, builder).visit("", root, PLAIN, 0):
        raise refusal("", "it cannot be changed in place. Use a dict or list, or store.read().")
    for name in builder.resized:
        plan.resized(name)
    if builder.dropped:
        more = f" and {len(builder.dropped) - 1} more entries" if builder.dropped[1:] else ""
        plan.warn(
            f"step {plan.checkpoint.step}: {builder.dropped[0]!r}{more} had been "
            "dropped from the checkpoint, and will start afresh"
        )
    plan.complete()


class _Restorer:
    def __init__(self, plan: Plan, builder: Builder) -> None:
        self._plan = plan
        self._builder = builder
        self._stored = builder.stored

    def visit(self, name: str, item: Any, label: Label, depth: int) -> Later | None:
        """Returns what is to take the item's place, or None if it is loaded in place."""
        if depth > _tree.MAX_DEPTH:
            raise refusal(name[:80], f"it contains itself or is nested over {_tree.MAX_DEPTH} deep")
        if name in self._stored.per_rank:
            return self._per_rank(name, item, label, depth)
        if isinstance(item, Tensor | np.ndarray):
            self._target(name, item, label)
        elif isinstance(item, Split):
            self._target(name, item.register(name, self._plan.state.splits), label)
        elif isinstance(item, Tagged):
            self._plan.follow(name, item.parameter)
            later = self.visit(name, item.value, tagged_label(item, label, None), depth + 1)
            if later:
                self._plan.actions.append(lambda: setattr(item, "value", later()))
        elif isinstance(item, nn.Module | Parallel):
            self._module(name, item, label, depth)
        elif isinstance(item, Optimizer):
            builder, plan = self._builder, self._plan
            plan.optimizers.append(functools.partial(plan_optimizer, name, item, plan, builder))
        elif access := access_to(item):
            self._object(name, access)
        elif isinstance(item, dict) and item and not _is_tally(item):
            self._mapping(name, item, {key: key for key in item}, label, depth)
        elif isinstance(item, _CONTAINERS) and _holds_targets(item, depth):
            return self._sequence(name, item, label, depth)
        else:
            return self._plain(name, item)
        return None

    def _per_rank(self, name: str, item: Any, label: Label, depth: int) -> Later | None:
        builder = self._builder
        if self._plan.checkpoint.ranks != builder.ranks:
            self._plan.resized(name)
            return None
        inner = _Restorer(self._plan, builder.for_rank(name, builder.rank, builder.state))
        return inner.visit(name, item, label._replace(per_rank=True), depth)

    def _target(self, name: str, item: Any, label: Label) -> None:
        if name in self._plan.targets:
            raise refusal(name, "two entries have this name. Rename one of their keys.")
        if nn.parameter.is_lazy(item):
            self._plan.state.addressable(name, item)  # refuses it, before its shape is asked for
        try:
            self._plan.targets[name] = item if isinstance(item, Tensor) else _leaves.tensor_of(item)
        except InvalidError as cause:
            raise refusal(name, str(cause)) from None
        if label.per_rank:
            self._plan.labels[name] = label

    def _mapping(
        self,
        name: str,
        item: MutableMapping[Any, Any],
        stored_keys: Mapping[Any, Any],
        label: Label,
        depth: int,
    ) -> None:
        targets, prefix = self._plan.targets, join(name, "")
        usual = not label.per_rank
        for key, child in item.items():
            path = f"{prefix}{stored_keys[key]}"
            # The commonest case by far, spared two calls.
            if (
                type(child) in ORDINARY
                and usual
                and path not in targets
                and path not in self._stored.per_rank
            ):
                targets[path] = child
            elif later := self.visit(path, child, label, depth + 1):
                self._plan.actions.append(functools.partial(_assign, item, key, later))
        saved = self._stored.keys(name)
        if saved and saved != list(stored_keys.values()):
            wanted = set(map(str, stored_keys.values()))
            self._note_extra([join(name, key) for key in saved if str(key) not in wanted])

    def _note_extra(self, names: list[str]) -> None:
        """Only of values: whether some rank asks for a tensor is known to the library."""
        if self._plan.partial or (self._plan.ranks > 1 and self._stored.tree_count > 1):
            return
        tensors = self._stored.tensor_names() if names else {}
        for name in names:
            entries = [name, *self._stored.under(name)]
            if name in self._stored.per_rank or (
                any(map(self._stored.has_value, entries)) and not any(e in tensors for e in entries)
            ):
                self._plan.extra(name)

    def _sequence(self, name: str, item: Any, label: Label, depth: int) -> Later | None:
        node = self._stored.nodes.get(name)
        if node and node[0] in _tree.SEQUENCES and node[1] > len(item):
            last = min(node[1], len(item) + self._stored.entry_count())
            self._note_extra([join(name, index) for index in range(len(item), last)])
        laters = [
            self.visit(join(name, i), child, label, depth + 1) for i, child in enumerate(item)
        ]
        if isinstance(item, tuple) and any(laters):
            make = getattr(item, "_make", tuple)
            return lambda: make(
                new() if new else old for new, old in zip(laters, item, strict=True)
            )
        for index, later in enumerate(laters):
            if later:
                self._plan.actions.append(functools.partial(_assign, item, index, later))
        return None

    def _plain(self, name: str, item: Any) -> Later | None:
        """A plain value, or a list of them or empty dict, takes whatever was saved."""
        if not isinstance(item, (*_CONTAINERS, set, frozenset)):
            _require_plain(name, item)
        later = self._build(name, item, keep=False)
        if later is None or not isinstance(item, list | dict | set | deque):
            return later
        node = self._stored.nodes.get(name, [type(item).__name__])
        fills_root = not name and isinstance(item, dict) and node[0] in _tree.MAPPINGS
        if node[0].removeprefix("number ") != type(item).__name__ and not fills_root:
            return later
        # Others may hold a reference to the container.
        self._plan.actions.append(lambda: _refill(item, later()))
        return None

    def _module(self, name: str, item: nn.Module | Parallel, label: Label, depth: int) -> None:
        module = call_user(name, module_state, item, name, self._plan.state.splits)
        self._plan.module_names.append(name)
        entries = module.entries
        for key, entry in entries.items():
            # Extra state is the module's to interpret, so it comes back as it was saved.
            if key.endswith("_extra_state") and not is_dtensor(entry):
                entries[key] = None
        self._mapping(name, entries, dict(zip(entries, module.names, strict=True)), label, depth)
        if module.needs_load_call():
            self._plan.actions.append(lambda: call_user(name, module.load))

    def _object(self, name: str, access: Access) -> None:
        # Asking a data loader would start its workers.
        present = NOTHING if access.role == "data_position" else call_user(name, access.get)
        self._builder.allocate = _InPlace(self._plan, access.role == "other")
        later = self._build(name, present, keep=True)
        self._builder.allocate = allocate_on_cpu
        has_run = access.role == "schedule" and present.get("last_epoch", 0) > 0
        if has_run and join(name, "last_epoch") in self._builder.dropped:
            self._plan.problems.append(
                f"{name!r} was reset to its start, and this scheduler has already run. "
                "Restart the job, or make the optimizer and the scheduler anew"
            )
        if later is None:
            return
        saved = self._stored.keys(name)
        if isinstance(present, Mapping) and saved is not None and access.role != "rng":
            for key in set(map(str, present)) - set(map(str, saved)):
                if not key.startswith("_"):
                    self._plan.missing(join(name, key))
        actions = self._plan.last_actions if access.role == "rng" else self._plan.actions
        actions.append(lambda: call_user(name, access.set, later()))

    def _build(self, name: str, like: Any, keep: bool) -> Later | None:
        """With `keep`, what a reset has dropped stays as it is."""
        self._refuse_ragged(name)
        later = self._builder.build(name, like if keep or not self._stored.tree_count else NOTHING)
        if later is None:
            parent, _, key = name.rpartition(".")
            if keep and key in map(str, self._stored.keys(parent) or ()):
                self._builder.dropped.append(name)
            else:
                self._plan.missing(name)
        return later

    def _refuse_ragged(self, name: str) -> None:
        """Pipeline stages add up to one model, but two ranks' values do not add up to one list."""
        for path in self._stored.ragged:
            inside = f"{path}.".startswith(join(name, ""))
            if inside and not any(map(self._stored.tensor, self._stored.under(path))):
                self._plan.problems.append(
                    f"{path!r} had another length on some ranks, and was not PerRank(...). "
                    "Leave it out and pass partial=True, and wrap it for later saves"
                )


class _InPlace:
    """Loads into the tensors that an object's state_dict gave, which saves memory and is how a
    DTensor gets its shard. An empty one is a placeholder."""

    def __init__(self, plan: Plan, reuse: bool) -> None:
        self._plan = plan
        self._reuse = reuse
        self._taken: set[int] = set()

    def __call__(self, name: str, shape: tuple[int, ...], dtype: torch.dtype, like: Any) -> Tensor:
        if not isinstance(like, Tensor):
            return allocate_on_cpu(name, shape, dtype, like)
        if self._reuse and like.numel() and self._plan.compare(name, shape, dtype, like):
            address = local_of(like).data_ptr()
            if address not in self._taken and like.is_contiguous():
                self._taken.add(address)
                return like
            return torch.empty_like(like)
        return torch.empty(shape, dtype=dtype, device=like.device)


def _holds_targets(item: Any, depth: int) -> bool:
    if isinstance(item, _CONTAINERS) and depth <= _tree.MAX_DEPTH:
        children = item.values() if isinstance(item, dict) else item
        return any(type(c) not in (int, float) and _holds_targets(c, depth + 1) for c in children)
    return isinstance(item, (Tensor, np.ndarray, Tagged, Split, Parallel, *_CONTAINERS)) or bool(
        access_to(item)
    )


def _is_tally(item: dict[Any, Any]) -> bool:
    """Its keys come and go as a run goes on."""
    return type(item) in (Counter, defaultdict) and not _holds_targets(item, 0)


def _require_plain(name: str, item: Any) -> None:
    try:
        _leaves.encode(item, inline=False)
    except InvalidError as cause:
        raise refusal(name, str(cause)) from None


def _assign(container: Any, key: Any, later: Callable[[], Any]) -> None:
    container[key] = later()


def _refill(container: Any, new: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(new)

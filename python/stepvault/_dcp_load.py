"""Shows a checkpoint as DCP flattens a state, and carries out a DCP load plan."""

import functools
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, ReadItem

from . import _tree
from ._build import Builder
from ._contents import Contents, dtype_of, shape_of
from ._dcp_save import Path, weight_finder, whole_tensors
from ._dtypes import PLAIN, Label
from ._flatten import state_role
from ._staging import is_reachable
from ._state import State, refusal
from ._stored import Stored
from ._tree import join
from .errors import MismatchError

# Tensors that need converting pass through about this much memory at a time.
_BATCH_BYTES = 128 << 20
_START_AT_ZERO = ("step_count", "moment1", "moment2")


class Entry(NamedTuple):
    path: Path
    rank_root: str | None  # the per-rank entry that it lies in
    about: TensorStorageMetadata | BytesStorageMetadata


class Implied(NamedTuple):
    """Optimizer state that a load may ask for, and that is not stored under that name."""

    source: str | None  # None for the zeros that a weight has before its first update
    about: TensorStorageMetadata | BytesStorageMetadata
    by_number: bool  # as in an optimizer's own state_dict, where a Store has named the weight


class Descriptions(dict[str, Any]):
    """DCP's state_dict_metadata. Implied entries can be looked up, and are not listed."""

    def __init__(self, catalog: "Catalog") -> None:
        super().__init__({name: entry.about for name, entry in catalog.entries.items()})
        self._catalog = catalog

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._catalog.implied

    def __missing__(self, name: str) -> Any:
        return self._catalog.implied[name].about


class Catalog:
    """The entries of a checkpoint that DCP can ask for. It stays valid after `contents` closes."""

    def __init__(self, contents: Contents, rank: int, ranks: int) -> None:
        self.summary, self._rank, self._ranks = contents.summary, rank, ranks
        self.entries: dict[str, Entry] = {}
        self._numbers: dict[str, list[int]] = {}  # of the weights in each group
        self._optimizers: dict[str, list[Any]] = {}  # those with state, and their weights' keys
        self._seen: set[str] = set()
        self._about = functools.cache(_about)
        stored = Stored(contents)
        self._visit(stored, "", (), None)
        for name, per_rank in stored.entries().items():
            if name not in self._seen and not (per_rank and stored.tree_count):
                view = self._view(stored, name) if per_rank else stored
                self._visit(view, name, (name,), name if per_rank else None)
        self._seen.clear()

    @functools.cached_property
    def implied(self) -> dict[str, Implied]:
        return dict(pair for name in self._optimizers for pair in self._implied_by(name))

    def check(self, plan: LoadPlan) -> None:
        for root in self._roots(plan) if self.summary.ranks != self._ranks else ():
            raise MismatchError(
                f"{root!r} is per-rank state of {self.summary.ranks} ranks, and this job has "
                f"{self._ranks}. Run on as many ranks as before; or leave it out, and set it "
                f"anew or divide up what Store.read(path={root!r}) gives for each old rank"
            )

    def optimizers_left_empty(self, plans: list[LoadPlan]) -> Iterator[str]:
        """Those whose settings are loaded, and whose stored state no rank has asked for."""
        asked = {item.storage_index.fqn for plan in plans for item in plan.items}
        for name in self._optimizers:
            settings, state = join(name, "param_groups."), join(name, "state.")
            if _any_under(asked, settings) and not _any_under(asked, state):
                yield name

    def read(self, contents: Contents, plan: LoadPlan, planner: LoadPlanner) -> None:
        stored, batch = Stored(contents), _Batch(contents, planner)
        unlisted = {item.storage_index.fqn for item in plan.items} - self.entries.keys()
        numbered = any(self.implied[name].by_number for name in unlisted)
        views = {None: stored} | {root: self._view(stored, root) for root in self._roots(plan)}
        for item in plan.items:
            if (name := self._stored_name(item)) is None:
                planner.commit_tensor(item, planner.resolve_tensor(item).detach().zero_())
                continue
            _, root, about = self.entries[name]
            if isinstance(about, TensorStorageMetadata):
                batch.add(item, name, about, PLAIN if root is None else Label(per_rank=True))
                continue
            if numbered and name in self._numbers:
                value = self._numbers[name]
            else:
                value = self._value(views[root], name)
            # The planner takes values in no other form. The store holds no pickle.
            torch.save(value, data := io.BytesIO())
            data.seek(0)
            planner.load_bytes(item, data)
        batch.flush()

    def _stored_name(self, item: ReadItem) -> str | None:
        name = item.storage_index.fqn
        return name if name in self.entries else self.implied[name].source

    def _roots(self, plan: LoadPlan) -> set[str]:
        names = map(self._stored_name, plan.items)
        roots = {self.entries[name].rank_root for name in names if name is not None}
        return {root for root in roots if root is not None}

    def _view(self, stored: Stored, root: str) -> Stored:
        return stored.of_rank(root, self._rank if self.summary.ranks == self._ranks else 0)

    def _value(self, stored: Stored, name: str) -> Any:
        later = Builder(stored, None, self._rank, self._ranks).build(name)
        if later is None:
            raise MismatchError(f"{name!r} has been dropped from step {self.summary.step}")
        return later()

    def _visit(self, stored: Stored, name: str, path: Path, root: str | None) -> None:
        if name in self._seen or len(path) > _tree.MAX_DEPTH:
            raise _tree.malformed(f"{name[:80]!r} occurs twice or is nested too deep")
        if name in stored.per_rank:
            stored, root = self._view(stored, name), name
        self._seen.add(name)
        kind = _kind(stored, name)
        if (keys := stored.keys(name)) is not None:
            for key in keys:
                self._visit(stored, join(name, key), (*path, str(key)), root)
            if "state" in keys and "param_groups" in keys:
                self._note_optimizer(stored, name)
        elif kind == "list" and not _is_terminal(stored, name, len(path)):
            for index in _places(stored, name):
                self._visit(stored, join(name, index), (*path, index), root)
        elif kind in (None, "Parameter") and (info := stored.tensor(name)):
            self.entries[name] = Entry(path, root, self._about(dtype_of(info), shape_of(info)))
        elif kind or stored.has_value(name):
            self._seen.update(stored.under(name) if kind in _tree.SEQUENCES else ())
            self.entries[name] = Entry(path, root, BytesStorageMetadata())

    def _note_optimizer(self, stored: Stored, name: str) -> None:
        groups, keys = join(name, "param_groups"), list[Any]()
        for index in _places(stored, groups) if _kind(stored, groups) == "list" else ():
            if (listed := f"{groups}.{index}.params") in self.entries:
                start = len(keys)
                keys += self._value(stored, listed)
                self._numbers[listed] = list(range(start, len(keys)))
        if stored.under(join(name, "state")):
            self._optimizers[name] = keys

    def _implied_by(self, optimizer: str) -> Iterator[tuple[str, Implied]]:
        state = join(optimizer, "state.")
        fields: dict[str, dict[str, str]] = {}  # by weight's key, the names of its entries
        for name in self.entries:
            if name.startswith(state):
                key, _, field = name.removeprefix(state).rpartition(".")
                fields.setdefault(key, {})[field] = name
        usual = next(iter(fields.values()), {})
        weight_of = weight_finder(self.entries, join(optimizer, ""))
        for number, key in enumerate(map(str, self._optimizers[optimizer])):
            for field, name in fields.get(key, {}).items():
                yield f"{state}{number}.{field}", Implied(name, self.entries[name].about, True)
            # get_state_dict makes state for every weight, even one that has never had a gradient.
            if key in fields or not (weight := weight_of(key)):
                continue
            for field, name in usual.items():
                if (role := state_role(field)) in _START_AT_ZERO:
                    about = self.entries[name if role == "step_count" else weight].about
                    yield f"{state}{key}.{field}", Implied(None, about, False)


def _about(dtype: torch.dtype, shape: tuple[int, ...]) -> TensorStorageMetadata:
    # One chunk for the whole, since the library finds the stored pieces of any box.
    whole = ChunkStorageMetadata(torch.Size([0] * len(shape)), torch.Size(shape))
    return TensorStorageMetadata(TensorProperties(dtype), whole.sizes, [whole])


def _kind(stored: Stored, name: str) -> str | None:
    node = stored.nodes.get(name)
    return node[0] if node else None


def _places(stored: Stored, name: str) -> range:
    length = stored.nodes[name][1]
    if length > 64 and length > stored.entry_count():
        raise _tree.malformed(f"{name!r} is longer than the checkpoint has entries")
    return range(length)


def _is_terminal(stored: Stored, name: str, depth: int) -> bool:
    """DCP takes a list as one value unless it holds a tensor or a dict, directly or in lists."""
    for index in _places(stored, name) if depth < _tree.MAX_DEPTH else ():
        kind = _kind(stored, child := join(name, index))
        if kind in _tree.MAPPINGS or (kind in (None, "Parameter") and stored.tensor(child)):
            return False
        if kind == "list" and not _is_terminal(stored, child, depth + 1):
            return False
    return True


def _any_under(names: set[str], prefix: str) -> bool:
    return any(name.startswith(prefix) for name in names)


class _Batch:
    """Tensors that are read in one call, as far as the planner allows."""

    def __init__(self, contents: Contents, planner: LoadPlanner) -> None:
        self._contents, self._planner = contents, planner
        self._whole = whole_tensors(planner, DefaultLoadPlanner)
        self._one_by_one = not _allows_batches(planner)
        self._reset()

    def _reset(self) -> None:
        self._state = State(loading=True)
        self._waiting: list[tuple[ReadItem, Tensor, Tensor]] = []
        self._addresses: set[int] = set()
        self._extra_bytes = 0

    def add(self, item: ReadItem, name: str, about: TensorStorageMetadata, label: Label) -> None:
        target = self._whole.get(item.dest_index.fqn)
        if target is None:
            target = self._planner.resolve_tensor(item)
        target = buffer = target.detach()
        if target.shape != item.lengths:
            raise refusal(
                name, f"the planner gave a tensor of shape {list(target.shape)} unplanned"
            )
        dtype = about.properties.dtype
        direct = type(target) is Tensor and is_reachable(target) and target.dtype == dtype
        # Of tied tensors the last one wins, as with DCP's own reader.
        if direct and target.data_ptr() not in self._addresses:
            self._addresses.add(target.data_ptr())
        else:
            buffer = torch.empty(target.shape, dtype=dtype, device="cpu")
            self._extra_bytes += buffer.nbytes
        if item.lengths == about.size:
            self._state.add(name, buffer, label)
        else:
            self._state.add_box(name, buffer, label, about.size, item.storage_offsets)
        self._waiting.append((item, target, buffer))
        if self._extra_bytes > _BATCH_BYTES or self._one_by_one:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._contents.read(self._state)
        for item, target, buffer in self._waiting:
            if buffer is not target:
                target.copy_(buffer)
            self._planner.commit_tensor(item, target)
        self._reset()


def _allows_batches(planner: LoadPlanner) -> bool:
    return bool(getattr(planner, "supports_batched_resolve", type(planner) is DefaultLoadPlanner))

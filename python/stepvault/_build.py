"""Makes Python objects out of what a checkpoint holds under a name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _tree
from ._contents import Contents, dtype_of, shape_of
from ._dtypes import PLAIN, Label
from ._leaves import DECODERS, Node
from ._native import CData
from ._state import State
from ._stored import Stored
from ._tree import TREE, join, malformed
from .errors import Error, NotFoundError

# The object exists once the tensors in it are loaded.
Later: TypeAlias = Callable[[], Any]
Allocate: TypeAlias = Callable[[str, tuple[int, ...], torch.dtype, Any], Tensor]

NOTHING: Any = object()
_PER_RANK = Label(per_rank=True)


def allocate_on_cpu(_name: str, shape: tuple[int, ...], dtype: torch.dtype, _like: Any) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


class Builder:
    """Tensors are added to `state` for loading or, without one, read at once."""

    def __init__(self, stored: Stored, state: State | None, rank: int, ranks: int) -> None:
        self.stored = stored
        self.state = state
        self.rank, self.ranks = rank, ranks
        self.allocate: Allocate = allocate_on_cpu
        self.visited: set[str] = set()
        self.ready: dict[str, Tensor] = {}  # entries that are in `state` already
        # Entries that the tree lists and the checkpoint lacks, because a reset dropped them.
        self.dropped: list[str] = []
        # Per-rank entries from another number of ranks. Each is built as {rank: copy}.
        self.resized: list[str] = []

    def build(self, name: str, like: Any = NOTHING, depth: int = 0) -> Later | None:
        """None if nothing is there. `like` is the caller's present object: it stands in for dropped
        entries, and for the tree if there is none."""
        if name in self.stored.per_rank:
            return self.build_per_rank(name, name, like, depth)
        if name in self.visited or depth > _tree.MAX_DEPTH:
            raise malformed(f"{name[:80]!r} occurs twice or is nested too deep")
        self.visited.add(name)
        if name in self.ready:
            return _constant(self.ready[name])
        node = self.stored.nodes.get(name)
        if node is None:
            return self._entry(name, like) or self._by_template(name, like, depth)
        if node[0] in _tree.MAPPINGS:
            return self._mapping(name, node, like, depth)
        if node[0] in _tree.SEQUENCES:
            return self._sequence(name, node, like, depth)
        if node[0] == "names":
            return lambda: list(node[1])
        if node[0] not in DECODERS:
            raise malformed(f"{name!r} is of the unknown kind {node[0]!r}")
        entry = self._entry(name, like)
        return entry and _checked(name, lambda: DECODERS[node[0]](entry(), *node[1:]))

    def for_rank(self, name: str, rank: int, state: State | None) -> "Builder":
        """A builder for one rank's part under `name`."""
        inner = Builder(self.stored.of_rank(name, rank), state, self.rank, self.ranks)
        inner.allocate, inner.dropped = self.allocate, self.dropped
        if state:
            # A strict load wants every tensor asked for.
            inner._entry(join(name, TREE), NOTHING, allocate_on_cpu)
        return inner

    def _entry(self, name: str, like: Any, allocate: Allocate | None = None) -> Later | None:
        if info := self.stored.tensor(name):
            tensor = self._tensor(name, info, like, allocate or self.allocate)
            return lambda: tensor
        if self.stored.has_value(name):
            value = self.stored.value(name)
            return lambda: value
        return None

    def _tensor(self, name: str, info: CData, like: Any, allocate: Allocate) -> Tensor:
        if self.state is None:
            return self.stored.contents.read_tensor(info)
        tensor = allocate(name, shape_of(info), dtype_of(info), like)
        self.state.add(name, tensor, _PER_RANK if info.tensor.per_rank else PLAIN)
        return tensor

    def build_per_rank(self, root: str, name: str, like: Any, depth: int) -> Later | None:
        """Builds `name`, which is the per-rank entry `root` or lies in it."""
        saved_ranks = self.stored.contents.summary.ranks
        self.visited.update([name], self.stored.under(name))
        if saved_ranks == self.ranks:
            return self.for_rank(root, self.rank, self.state).build(name, like, depth)
        self.resized.append(name)
        copies = {
            rank: self.for_rank(root, rank, None).build(name, NOTHING, depth)
            for rank in range(saved_ranks)
        }
        if not any(copies.values()):
            return None
        return lambda: {rank: later() for rank, later in copies.items() if later}

    def _by_template(self, name: str, like: Any, depth: int) -> Later | None:
        if self.stored.tree_count or not self.stored.under(name):
            return None
        if type(like) in (list, tuple):
            return self._sequence(name, [type(like).__name__, len(like)], like, depth)
        if isinstance(like, Mapping) and like:
            return self._mapping(name, ["dict", list(like)], like, depth)
        keys = [path.removeprefix(join(name, "")) for path in self.stored.under(name)]
        return self._mapping(name, ["dict", keys], NOTHING, depth)

    def _children(
        self, name: str, keys: Sequence[Any], likes: Mapping[Any, Any], depth: int
    ) -> dict[Any, Later] | None:
        """None if there were children, and all are gone."""
        children, found = {}, not keys
        for key in keys:
            path, like = join(name, key), likes.get(key, NOTHING)
            if later := self.build(path, like, depth + 1):
                children[key], found = later, True
                continue
            self.dropped.append(path)
            if len(self.dropped) > 10_000 and len(self.dropped) > 64 * self.stored.entry_count():
                raise malformed(f"{name!r} lists far more entries than the checkpoint has")
            if like is not NOTHING:
                children[key] = _constant(like)
        return children if found else None

    def _mapping(self, name: str, node: Node, like: Any, depth: int) -> Later | None:
        likes = like if isinstance(like, Mapping) else {}
        # DCP cannot tell the key "0" from 0, but the state that is being loaded can.
        keys = [
            str(key) if type(key) is int and key not in likes and str(key) in likes else key
            for key in node[1]
        ]
        children = self._children(name, keys, likes, depth)

        def assemble() -> Any:
            mapping = _tree.MAPPINGS[node[0]](*node[2:])
            for key, later in (children or {}).items():
                mapping[key] = later()
            return mapping

        return None if children is None else _checked(name, assemble)

    def _sequence(self, name: str, node: Node, like: Any, depth: int) -> Later | None:
        likes = dict(enumerate(like)) if isinstance(like, list | tuple) else {}
        children = self._children(name, range(node[1]), likes, depth)
        if children is None:
            return None
        items = [children.get(index, _constant(None)) for index in range(node[1])]
        return _checked(
            name, lambda: _tree.SEQUENCES[node[0]]([item() for item in items], *node[2:])
        )


def read(contents: Contents, path: str, rank: int, ranks: int) -> Any:
    """What is under `path`, with whole tensors on the CPU."""
    stored, state = Stored(contents), State(loading=True)
    if not stored.tree_count:
        stored.per_rank = {name for name, per_rank in stored.entries().items() if per_rank}
    builder = Builder(stored, state, rank, ranks)
    roots = [root for root in stored.per_rank if path.startswith(join(root, ""))]
    later = builder.build_per_rank(roots[0], path, NOTHING, 0) if roots else builder.build(path)
    if later is None and path:
        raise NotFoundError(f"step {contents.summary.step} has no entry {path!r}")
    # What a tool added is in no tree, and goes by its whole name.
    unlisted = [] if path else [name for name in stored.entries() if name not in builder.visited]
    added = {name: builder.build(name) for name in unlisted}
    contents.read(state)
    result = later() if later else {}
    if isinstance(result, dict):
        result.update({name: entry() for name, entry in added.items() if entry})
    return result


def _constant(value: Any) -> Later:
    return lambda: value


def _checked(name: str, later: Later) -> Later:
    def run() -> Any:
        try:
            return later()
        except Error:
            raise
        except Exception as cause:
            raise malformed(f"{name!r}: {type(cause).__name__}: {cause}") from cause

    return run

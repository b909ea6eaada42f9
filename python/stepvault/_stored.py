"""A checkpoint's entries by name, together with its tree if it has one."""

import bisect
import copy
import functools
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from ._contents import Contents, decode_value
from ._leaves import Node
from ._native import CData, ffi, text
from ._state import Value
from ._tree import MAPPINGS, TREE, Tree, join, malformed


class Stored:
    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        tree, self.tree_count = Tree(), 0
        for name, copies in contents.values.items():
            if name.startswith(f"{TREE}."):
                tree.merge(decode_value(copies[0].value))
                self.tree_count += 1
        self.nodes: Mapping[str, Node] = tree.nodes
        self.per_rank = set(tree.per_rank)
        self.ragged = tree.ragged
        self._inline: dict[str, Value] = {}
        self._rank: int | None = None
        self._listing = _Listing(contents)

    def of_rank(self, name: str, rank: int) -> "Stored":
        """The view into one rank's part under `name`."""
        view = copy.copy(self)
        view._rank, view.per_rank = rank, set()
        tree = Tree()
        if info := view.tensor(join(name, TREE)):
            data = self.contents.read_tensor(info)
            if data.element_size() != 1 or data.is_floating_point():
                raise malformed(f"{join(name, TREE)!r} is not bytes")
            tree.merge(data.numpy().tobytes())
        view.nodes, view._inline = ChainMap(tree.nodes, self.nodes), tree.values  # type: ignore[arg-type]
        return view

    def tensor(self, name: str) -> CData | None:
        if self._rank is None:
            return self.contents.find(name)
        return self._listing.rank_tensors.get((name, self._rank))

    def has_value(self, name: str) -> bool:
        if self._rank is None:
            return name in self.contents.values
        return name in self._inline or self._rank_value(name) is not None

    def value(self, name: str) -> Any:
        if self._rank is None:
            return self.contents.value(name)
        return self._inline[name] if name in self._inline else decode_value(self._rank_value(name))

    def _rank_value(self, name: str) -> CData | None:
        for info in self.contents.values.get(name, ()):
            if not info.holder_count or self._rank in ffi.unpack(info.holders, info.holder_count):
                return info.value
        return None

    def keys(self, name: str) -> list[Any] | None:
        """Those of the mapping that was saved as `name`."""
        node = self.nodes.get(name)
        return node[1] if node and node[0] in MAPPINGS else None

    def entry_count(self) -> int:
        return len(self.nodes) + len(self._inline) + len(self._listing.sorted_names)

    def entries(self) -> dict[str, bool]:
        """The names of the tensors and values, and whether each is per-rank."""
        return self._listing.entries

    def tensor_names(self) -> dict[str, None]:
        return self._listing.tensor_names

    def under(self, name: str) -> list[str]:
        """The names of the tensors and values below `name`."""
        names = self._listing.sorted_names
        if not name:
            return names
        return names[bisect.bisect(names, f"{name}.") : bisect.bisect_left(names, f"{name}/")]


class _Listing:
    """Lists that take a pass over every tensor, which a usual load can do without."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @functools.cached_property
    def rank_tensors(self) -> dict[tuple[str, int], CData]:
        infos = (info for info in self._contents.tensors() if info.tensor.per_rank)
        return {(text(info.tensor.name), info.rank): info for info in infos}

    @functools.cached_property
    def tensor_names(self) -> dict[str, None]:
        return dict.fromkeys(text(info.tensor.name) for info in self._contents.tensors())

    @functools.cached_property
    def entries(self) -> dict[str, bool]:
        entries = dict.fromkeys(self.tensor_names, False)
        entries.update({name: True for name, _ in self.rank_tensors})
        entries.update({n: c[0].value.per_rank for n, c in self._contents.values.items()})
        return {name: own for name, own in entries.items() if TREE not in name.split(".")}

    @functools.cached_property
    def sorted_names(self) -> list[str]:
        return sorted(self.entries)

"""The structure of a state, which a checkpoint holds beside its tensors and values.

A tree maps names to nodes. A container's node lists its keys or gives its length, and its children
go by their own names; ordinary tensors and values need no node. So trees merge name by name, and
entries stay valid when tools that know nothing of trees add, change or drop them.
"""

import hashlib
import json
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ._leaves import Node
from ._native import lib
from ._state import Value
from .errors import InvalidError, VersionError

TREE = "__tree__"
MAX_DEPTH = 100
_VERSION = 1

FACTORIES = {"None": None, **{kind.__name__: kind for kind in (list, dict, set, int, float, str)}}
MAPPINGS: dict[str, Callable[..., dict[Any, Any]]] = {
    "dict": dict,
    "OrderedDict": OrderedDict,
    "Counter": Counter,
    "defaultdict": lambda factory: defaultdict(FACTORIES[factory]),
}
SEQUENCES: dict[str, Callable[..., Any]] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": deque,
    "Size": torch.Size,
    "sparse": lambda parts, shape, coalesced: torch.sparse_coo_tensor(
        parts[0], parts[1], shape, is_coalesced=coalesced, check_invariants=True
    ),
}
MAPPING_TYPES = frozenset({dict, OrderedDict, Counter, defaultdict})
SEQUENCE_TYPES = frozenset({list, tuple, set, frozenset, deque, torch.Size})


@dataclass
class Tree:
    nodes: dict[str, Node] = field(default_factory=dict)
    # What is below each of these names has a tree of its own, in a per-rank tensor.
    per_rank: list[str] = field(default_factory=list)
    # Such a tree holds its values itself, to keep them out of the manifest that all ranks read.
    values: dict[str, Value] = field(default_factory=dict)
    # The sequences whose length the merged trees do not agree on.
    ragged: set[str] = field(default_factory=set)

    def encode(self) -> bytes:
        document = [_VERSION, self.nodes, self.per_rank, self.values]
        return zlib.compress(json.dumps(document, separators=(",", ":")).encode(), 1)

    def merge(self, data: bytes) -> None:
        """Adds an encoded tree, such as another pipeline stage's."""
        nodes, per_rank, values = _decode(data)
        self.per_rank += per_rank
        self.values.update(values)
        for name, node in nodes.items():
            known = self.nodes.setdefault(name, node)
            if known != node and (node[0] in SEQUENCES or known[0] in SEQUENCES):
                self.ragged.add(name)
            if known is node or known[0] != node[0]:
                continue
            if node[0] in SEQUENCES:
                known[1] = max(known[1], node[1])
            elif node[0] in MAPPINGS or node[0] == "names":
                known[1] = list(dict.fromkeys(known[1] + node[1]))


def value_name(data: bytes) -> str:
    """Ranks with equal trees store one value, and others do not look like drifted replicas."""
    return f"{TREE}.{hashlib.sha256(data).hexdigest()[:16]}"


def join(name: str, key: Any) -> str:
    return f"{name}.{key}" if name else str(key)


def is_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(is_key, key))
    return key is None or type(key) in (str, int, float, bool)


def malformed(cause: object) -> InvalidError:
    return InvalidError(
        f"the checkpoint's description of its state is malformed: {cause}. "
        "`stepvault export` still gives its tensors."
    )


def _decode(data: bytes) -> tuple[dict[str, Node], list[str], dict[str, Value]]:
    try:
        # What is cut off at the limit does not parse.
        version, *parts = json.loads(zlib.decompressobj().decompress(data, lib.SV_MAX_VALUE_BYTES))
        if version > _VERSION:
            raise VersionError("the state was saved by a newer stepvault package; upgrade this one")
        nodes, per_rank, values = parts
        for node in nodes.values():
            _check_node(node)
        return nodes, list(map(str, per_rank)), dict(values)
    except (
        zlib.error,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
    ) as cause:
        raise malformed(f"{type(cause).__name__}: {cause}") from None


def _check_node(node: Node) -> None:
    if type(node) is not list or type(node[0]) is not str:
        raise TypeError("a node is a list that starts with its kind")
    if node[0] in SEQUENCES and type(node[1]) is not int:
        raise TypeError("a length is an integer")
    if node[0] in MAPPINGS or node[0] == "names":
        node[1] = [key if type(key) is str else _key(key) for key in node[1]]


def _key(key: Any) -> Any:
    if type(key) is dict:
        raise TypeError("a dict is not a key")
    return tuple(map(_key, key)) if type(key) is list else key

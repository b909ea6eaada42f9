"""What is saved comes back equal in value and type, or is refused by its path."""

import collections
import dataclasses
import json
import pathlib
import random
import warnings
import zlib

import numpy as np
import pytest
import torch
from states import assert_same

import stepvault
from stepvault import _leaves, _tree
from stepvault._dtypes import DTYPE_CODES

LEAVES = [
    *[None, True, 0, -(2**63), 2**63, -(7**900), 1.5, -0.0, float("inf"), float("nan"), 2 - 3j],
    *["", "naïve\n\0", "\udc80", "long" * 5000, b"", b"\0\xff", bytes(range(256)) * 99],
    *[
        bytearray(b"ab"),
        range(1, 9, 2),
        pathlib.Path("a/é"),
        torch.bfloat16,
        torch.device("cuda:1"),
    ],
    *[
        np.float32(0.1),
        np.float16(2),
        np.uint64(2**64 - 1),
        np.int8(-3),
        np.True_,
        np.complex64(1j),
    ],
    *[np.arange(6.0).reshape(2, 3).T, np.arange(5)[::-1], np.array(True), np.empty((0, 2), "u2")],
    *[np.broadcast_to(np.float32(1), (2, 2)), np.arange(3, dtype=np.longlong)],
    *[torch.tensor(3), torch.empty(0, 4), torch.nn.Parameter(torch.ones(2)), torch.Size([2, 3])],
    *[[], (), {}, {1, "a", (2, 3)}, frozenset([1.5]), collections.deque([1, "b"], maxlen=5)],
    *[list(range(500)), tuple(map(float, range(500))), [1, 2.0] * 40, [True] * 70, [2**70] * 70],
    *[collections.Counter({3: 1}), collections.defaultdict(list, a=[1])],
    collections.OrderedDict(b=1, a=2),
    {1: "int", "2": "str", None: 0, 2.5: 1, (1, ("x", 2)): 2, False: 3, "a.b": 4, "": 5},
]


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(LEAVES)
    children = [random_tree(rng, depth - 1) for _ in range(rng.randrange(4))]
    return rng.choice([list, tuple, lambda c: {f"k{i}": x for i, x in enumerate(c)}])(children)


@pytest.mark.parametrize("wrap", [lambda tree: tree, stepvault.PerRank], ids=["shared", "per_rank"])
def test_random_trees_come_back_by_read_and_by_load(store, wrap):
    rng = random.Random(1)
    trees = dict(enumerate([*LEAVES, *(random_tree(rng, 4) for _ in range(60))]))
    store.save(1, {key: wrap(tree) for key, tree in trees.items()})
    assert_same(store.read(), trees)

    blanks = {key: wrap(None) for key in trees}
    store.load(blanks)
    assert_same({key: getattr(blank, "value", blank) for key, blank in blanks.items()}, trees)


def test_every_dtype_keeps_its_bits(store):
    torch.manual_seed(0)
    noise = torch.randint(0, 256, (7, 64), dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):
        state = {str(d): (noise % 2 if d is torch.bool else noise).view(d) for d in DTYPE_CODES}
        store.save(1, state)
        assert_same(store.read(), state)


def test_views_save_and_load_in_place(store):
    def views(seed):
        torch.manual_seed(seed)
        return {
            "transposed": torch.randn(300, 500).T,
            "sliced": torch.randn(9, 9, 9)[1::2, 3, 2:7],
            "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
            "conj": torch.randn(5, dtype=torch.complex64).conj(),
            "neg": torch.randn(5, dtype=torch.complex64).conj().imag,
            "array": torch.randn(4, 6).numpy()[:, ::2],
        }

    saved, target = views(1), views(2)
    before = dict(target)
    store.save(1, saved | {"expanded": torch.arange(3).expand(4, 3)})
    store.load(target, partial=True)
    assert_same(before, saved)
    assert_same(store.read(path="expanded"), torch.arange(3).expand(4, 3))
    with pytest.raises(stepvault.InvalidError, match="'expanded': its elements share memory"):
        store.load({"expanded": torch.arange(3).expand(4, 3)}, partial=True)


def test_a_load_leaves_the_memory_around_a_view_alone(store):
    store.save(1, {"w": torch.ones(3, 3)})
    around = torch.zeros(5, 7)
    store.load({"w": around[1:4, 1:7:2]})
    assert around.sum() == around[1:4, 1:7:2].sum() == 9


def test_plain_values_are_replaced_inside_their_containers(store):
    store.save(1, {"n": 5, "losses": [1.0, 2.0], "pair": (torch.ones(2), 7), "seen": {"a": 1}})
    losses, tensor = [], torch.zeros(2)
    state = {"n": 0, "losses": losses, "pair": (tensor, 0), "seen": {}}
    store.load(state)
    assert_same(state, {"n": 5, "losses": [1.0, 2.0], "pair": (torch.ones(2), 7), "seen": {"a": 1}})
    assert state["losses"] is losses and state["pair"][0] is tensor


def test_autograd_notices_a_load(store):
    weight = torch.ones(3, requires_grad=True)
    store.save(1, {"w": weight})
    loss = (weight * weight).sum()
    store.load({"w": weight})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@dataclasses.dataclass
class Config:
    size: int = 1


class Subclass(torch.Tensor):
    pass


def cycle():
    items = []
    items.append(items)
    return items


def freed():
    view = torch.ones(9)[2:]
    view.untyped_storage().resize_(0)
    return view


REFUSED = {
    "has been freed": freed,
    "Config cannot be stored": Config,
    "function cannot be stored": lambda: cycle,
    "Point cannot be stored": lambda: collections.namedtuple("Point", "x")(1),
    "meta device": lambda: torch.empty(2, device="meta"),
    "sparse": lambda: torch.eye(2).to_sparse(),
    "nested or otherwise": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    "tensor subclass": lambda: torch.ones(2).as_subclass(Subclass),
    "lazy module": lambda: torch.nn.LazyLinear(2),
    "array of object": lambda: np.array([None]),
    "array of >i4": lambda: np.ones(2, ">i4"),
    "two entries have this name": lambda: {"a.b": torch.ones(1), "a": {"b": 1}},
    "Rename one": lambda: {1: torch.ones(1), "1": torch.ones(1)},
    "holds a NUL": lambda: {"a\0": torch.ones(1)},
    "its key b'x'": lambda: {b"x": 1},
    "default_factory": lambda: collections.defaultdict(cycle),
    "contains itself": cycle,
    "is reserved": lambda: {"__tree__.0": b""},
}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_come_back_is_refused_by_its_path(store, reason):
    store.save(1, {"n": 1})
    with pytest.raises(stepvault.InvalidError, match=rf"'outer\.0.*{reason}"):
        store.save(2, {"outer": [REFUSED[reason]()]})
    assert [checkpoint.step for checkpoint in store.history()] == [1]


@pytest.mark.parametrize("step", [-1, 1.5, "1", 2**63, {"w": 1}])
def test_a_bad_step_is_refused(store, step):
    with pytest.raises(stepvault.InvalidError, match="whole number"):
        store.save(step, {"n": 1})


def test_metrics_are_numbers(store):
    metrics = {"loss": torch.tensor(2.5, requires_grad=True), "n": np.int32(3)}
    assert store.save(1, {"n": 1}, metrics=metrics).metrics == {"loss": 2.5, "n": 3.0}
    with pytest.raises(stepvault.InvalidError, match="metric 'note'"):
        store.save(2, {"n": 1}, metrics={"note": "1"})


def save_with_tree(store, nodes):
    def fill(state):
        state.set("x", "os.system")
        state.set("__tree__.0", zlib.compress(json.dumps([1, nodes, [], {}]).encode()))

    store._session.save(1, fill)


@pytest.mark.parametrize(
    "nodes",
    [
        {"": ["dict", ["x"]], "x": ["os.system"]},
        {"": ["defaultdict", ["x"], "eval"]},
        {"": ["dict", ["x"]], "x": ["dtype"]},
        {"": ["dict", [""]]},
        {"": ["dict", ["x", "x"]]},
        {"": ["list", 10**15]},
        {"": ["list", "many"]},
        {"": 7},
        [],
    ],
)
def test_a_malformed_tree_is_an_error(store, nodes):
    save_with_tree(store, nodes)
    with pytest.raises(stepvault.InvalidError, match="malformed"):
        store.read()


def test_a_random_tree_gives_a_state_or_an_error(store):
    rng, names = random.Random(2), ["", "x", "0", "0.x", "x.0"]
    kinds = [*_tree.MAPPINGS, *_tree.SEQUENCES, *_leaves.DECODERS, "names"]
    arguments = [None, -1, 1, 2.5, "x", "list", "float32", ["x"], ["x", 0], [["x"]], [{}], {}]
    outcomes = collections.Counter()
    for _ in range(150):
        nodes = {
            name: [rng.choice(kinds), *rng.choices(arguments, k=rng.randrange(3))]
            for name in rng.sample(names, 2)
        }
        save_with_tree(store, nodes)
        try:
            store.read()
            outcomes["state"] += 1
        except stepvault.InvalidError:
            outcomes["error"] += 1
    assert min(outcomes["state"], outcomes["error"]) > 10

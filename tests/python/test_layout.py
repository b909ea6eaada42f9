"""The layout wrappers, in one process that plays each rank in turn."""

import pytest
import torch
from torch import nn

import stepvault
from stepvault import InvalidError, MismatchError, Tagged
from stepvault.layout import Flat, Grid, Parallel, Split

WHOLE = torch.arange(60.0).view(10, 6)


@pytest.fixture
def store(tmp_path):
    with stepvault.Store(tmp_path / "store") as opened:
        yield opened


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("tp(0, ceil)", WHOLE.chunk(4)),
        ("tp(0, balanced)", WHOLE.tensor_split(4)),
        ("tp(-1, sizes=1:0:3:2)", WHOLE.split([1, 0, 3, 2], 1)),
    ],
)
def test_uneven_splits_are_pytorchs(store, rule, expected):
    store.save(0, {"w": WHOLE})
    for rank, part in enumerate(expected):
        transposed = torch.zeros(part.shape[::-1]).T
        store.load({"w": Split(transposed, rule, Grid(tp=4, rank=rank), WHOLE.shape)}, partial=True)
        assert torch.equal(transposed, part)


def test_masters_and_their_moments_follow_the_weight(store):
    def make(grid):
        weight = torch.zeros(grid.local_shape((10, 6), "tp(0, pad=4)"), dtype=torch.bfloat16)
        master = nn.Parameter(weight.float())
        optimizer = torch.optim.Adam([master])
        state = {
            "master": Tagged(master, "master", parameter=weight),
            "optim": optimizer,
            "w": Split(weight, "tp(0, pad=4, size=10)", grid),
        }
        return state, master, optimizer

    state, master, optimizer = make(Grid())
    master.grad = torch.arange(72.0).view(12, 6)
    optimizer.step()
    store.save(0, state)
    assert store.read(path="master").shape == (10, 6)
    state, half, other = make(Grid(tp=2, rank=1))
    store.load(state)
    assert torch.equal(half[:2], master[8:10])
    moment = other.state[half]["exp_avg"]
    assert torch.equal(moment[:2], optimizer.state[master]["exp_avg"][8:10])
    assert moment.shape == (8, 6) and not moment[2:].any()


def test_each_virtual_stage_numbers_its_layers_from_zero(store):
    whole = nn.Sequential(*(nn.BatchNorm1d(2) for _ in range(6)))
    for index, layer in enumerate(whole):
        layer.running_mean.fill_(index)
    store.save(0, {"model": whole})
    chunks = [nn.Sequential(nn.BatchNorm1d(2), nn.BatchNorm1d(2)), nn.Sequential(nn.BatchNorm1d(2))]
    loaded = []
    chunks[1].register_load_state_dict_post_hook(lambda module, _keys: loaded.append(module))
    grid = Grid(pp=2, virtual_stages=2, rank=1)
    store.load({"model": Parallel(chunks, "* layer(of=6)", grid)}, partial=True)
    assert [layer.running_mean[0] for chunk in chunks for layer in chunk] == [2, 3, 5]
    assert grid.layers(6) == [2, 3, 5] and loaded == [chunks[1]]


def test_a_flat_buffer_is_the_joined_local_tensors(store):
    store.save(0, {"zero": {"a": WHOLE, "b": torch.tensor(99.0)}})
    parts = torch.full((3, 12), -1.0)
    for rank, part in enumerate(parts):
        grid = Grid(dp=3, tp=2, dp_rank=rank, tp_rank=1)
        flat = Flat({"a": ((10, 6), "tp(1)"), "b": ((), "")}, grid, parameter_align=4, part_align=2)
        store.load({"zero": flat.holding(part)}, partial=True)
    assert flat.offsets == {"a": 0, "b": 32}
    assert parts.flatten().tolist() == [*WHOLE[:, 3:].flatten().tolist(), -1, -1, 99, -1, -1, -1]


def test_a_flat_master_buffer_is_copied_in_the_background(store):
    flat = Flat({"a": ((10, 6), ""), "b": ((4,), "")}, Grid(), parameter_align=16)
    master = nn.Parameter(torch.arange(68.0))
    optimizer = torch.optim.Adam([master])
    state = {"master": Tagged(flat.holding(master), "master", parameter="model"), "o": optimizer}
    master.grad = torch.ones(68)
    optimizer.step()
    before = master.detach().clone()
    pending = store.save_async(0, state, overlap=optimizer)
    optimizer.step()
    pending.result()
    assert torch.equal(store.read(path="master")["b"], before[64:])
    store.load(state)
    assert torch.equal(master[64:], before[64:]) and optimizer.state[master]["step"] == 1


def test_reshard_reports_each_ranks_bytes(store):
    first = store.save(3, {"w": WHOLE}, metrics={"loss": 2.5})
    rules = {"w": "tp(0, ceil)"}
    assert store.reshard(tp=4, rules=rules, dry_run=True) == (None, [72, 72, 72, 24])
    made, _ = store.reshard(tp=4, rules=rules)
    assert store.history() == [made, first]
    assert (made.step, made.metrics) == (3, {"loss": 2.5})
    assert torch.equal(store.read()["w"], WHOLE)
    assert store.reshard(tp=2, dry_run=True)[1] == [120, 120]  # the rule is now recorded


def test_mistakes_are_refused_with_the_reason(store):
    grid, linear = Grid(tp=2, rank=0), nn.Linear(2, 2)
    for entry, reason in [
        (Split(WHOLE, "tp(0, pad=8)", grid), "size=50257"),
        (Split(WHOLE, "tp(0)", grid, (30, 6)), r"gives this rank \[15, 6\]"),
        (Split(WHOLE, "tp(0, fuse=2)", grid), "fuse=2"),
        (stepvault.PerRank(Split(WHOLE, "tp(0)", grid)), "not per-rank"),
        (Parallel(linear, "weight tp(0)", grid), "no rule matches its key 'bias'"),
        (Parallel(linear, "* replicated", grid, ties={"bias": "weight"}), "not one tensor"),
        (Flat({"a": ((8,), "")}, grid).holding(torch.zeros(7)), r"gives this rank \[8\]"),
    ]:
        with pytest.raises(InvalidError, match=reason):
            store.save(0, {"w": entry})
    for make, reason in [
        (lambda: Grid(tp=2), "this job has 1"),
        (lambda: Grid(tp=0), "tp must be a whole number"),
        (lambda: Grid(tp=2, pp=2, tp_rank=1), "pp_rank is needed"),
        (lambda: Parallel(linear, "gpt.rules", grid), "give Path"),
        (lambda: Parallel(linear, "a tp(0)\nb tp", grid), "line 2"),
    ]:
        with pytest.raises(InvalidError, match=reason):
            make()
    store.save(0, {"w": WHOLE})
    with pytest.raises(MismatchError, match="20, 6"):
        store.load({"w": Split(WHOLE.clone(), "tp(0)", grid)})

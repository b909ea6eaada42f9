"""Layouts on four real ranks. This file is also the program that they run."""

import itertools
import re
import sys
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

import stepvault
from stepvault.layout import Flat, Grid, Parallel, Split

SCRIPT = __file__
COMMON_RULES = """
model.embed_tokens.weight  tp(0, pad=8, size=101)  pp(first)
lm_head.weight             tp(0, pad=8, size=101)  pp(last)
model.norm.weight          pp(last)
*.o_proj.weight            tp(1)                   layer(of=5)
*layernorm.weight          replicated              layer(of=5)
"""
PHI3_RULES = f"""{COMMON_RULES}
*.qkv_proj.weight          qkv(0, heads=8, kv=2)   layer(of=5)
*.gate_up_proj.weight      tp(0, fused=2)          layer(of=5)
*.down_proj.weight         tp(1)                   layer(of=5)
"""
MIXTRAL_RULES = f"""{COMMON_RULES}
*.q_proj.weight            tp(0, heads=8)          layer(of=5)
*.[kv]_proj.weight         tp(0, heads=2)          layer(of=5)
*.experts.gate_up_proj     ep(0) tp(1, fused=2)    layer(of=5)
*.experts.down_proj        ep(0) tp(2)             layer(of=5)
*.gate.weight              replicated              layer(of=5)
"""
VOCABULARY = "tp(0, pad=128, size=50257)"
ZERO_PARAMETERS = {
    "embed": ((37, 6), "tp(0, pad=4)"),
    "norm": ((7,), ""),
    "up": ((10, 7), "tp(0, fused=2, balanced)"),
    "qkv": ((5, 12), "qkv(1, heads=4, kv=1)"),
}


def module_of(tensors):
    root = nn.Module()
    for key, tensor in tensors.items():
        *path, last = key.split(".")
        module = root
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, nn.Module())
            module = getattr(module, part)
        module.register_parameter(last, tensor)
    return root


def stage_of(shapes, rules, grid):
    """This rank's empty module, with its layers numbered from 0."""
    layers, tensors = grid.layers(5), {}
    for key, shape in shapes.items():
        lines = (line.split(maxsplit=1) for line in rules.splitlines() if line)
        rule = next(rule for glob, rule in lines if Path(key).match(glob))
        if found := re.search(r"\d+", key):
            if int(found[0]) not in layers:
                continue
            key = key.replace(found[0], str(layers.index(int(found[0]))))
        elif grid.pp_rank != (0 if "first" in rule else grid.pp - 1):
            continue
        tensors[key] = nn.Parameter(torch.zeros(grid.local_shape(shape, rule)))
    return module_of(tensors)


def pass_models_through_layouts(folder):
    grouped = PHI3_RULES.replace("kv=2", "kv=2, local=grouped")
    for name, rules, grid in [
        ("phi3", grouped, Grid(tp=4)),
        ("phi3", PHI3_RULES, Grid(pp=4, stage_layers=[1, 2, 0, 2])),
        ("phi3", grouped, Grid(tp=2, pp=2, virtual_stages=2)),
        ("mixtral", MIXTRAL_RULES, Grid(dp=4, ep=4)),
        ("mixtral", MIXTRAL_RULES, Grid(tp=4)),
        ("mixtral", MIXTRAL_RULES, Grid(dp=2, ep=2, tp=2)),
    ]:
        with stepvault.Store(folder / name) as store:
            shapes = {key: tensor.shape for key, tensor in store.read(0, path="model").items()}
            model = stage_of(shapes, rules, grid)
            optimizer = torch.optim.AdamW([{"params": list(model.parameters())}])
            state = {"model": Parallel(model, rules, grid), "optim": optimizer}
            store.save(store.resume(state).step + 1, state)


def vocabulary_goes_from_one_rank_to_four(folder):
    with stepvault.Store(folder / "vocabulary") as store:
        local = torch.full((12672, 4), -1.0)
        state = {"embed": Split(local, VOCABULARY, Grid(tp=4))}
        store.load(state)
        padded = torch.cat([embedding(), torch.full((4 * 12672 - 50257, 4), -1.0)])
        assert torch.equal(local, padded.chunk(4)[dist.get_rank()])
        store.save(1, state)


def drifted_replicas_return_to_their_ranks(folder):
    grid, rank = Grid(tp=4), dist.get_rank()
    norm, kv = torch.full((5,), float(rank // 3)), torch.full((3, 2), float(rank))
    state = {"norm": Split(norm, "replicated", grid), "kv": Split(kv, "tp(0, heads=2)", grid)}
    with stepvault.Store(folder / "drifted") as store:
        with warnings.catch_warnings(action="ignore", category=stepvault.StoreWarning):
            store.save(0, state)
        for resharded in (False, True):
            if resharded and rank == 0:
                store.reshard(tp=2)
            dist.barrier()
            norm.fill_(9), kv.fill_(9)
            with stepvault.Store(folder / "drifted") as fresh:
                fresh.load(state)
            assert (norm == rank // 3).all() and (kv == rank).all()


def zero_buffers_change_layout_mid_run(folder):
    """Adam on a flat buffer: a step in each layout, with the weights as their own gradient."""
    for step, (grid, plan) in enumerate(
        [
            (Grid(dp=2, tp=2), {"parameter_align": 8}),
            (Grid(dp=4), {"per_parameter": True}),
            (Grid(tp=4), {"part_align": 16}),
        ]
    ):
        flat = Flat(ZERO_PARAMETERS, grid, **plan)
        buffer = nn.Parameter(torch.zeros(flat.size))
        optimizer = torch.optim.Adam([buffer], lr=0.1)
        state = {"model": flat.holding(buffer), "optim": optimizer}
        with stepvault.Store(folder / "zero") as store:
            store.resume(state if step else {"model": state["model"]})
            buffer.grad = buffer.detach().clone()
            optimizer.step()
            store.save_async(step + 1, state, overlap=optimizer).result()


def ties_and_named_experts_take_the_models_names(folder):
    grid = Grid(dp=2, ep=2, pp=2)
    rules = {"embed": "pp(first, last)", "h.*": "layer(of=2) expert(of=4)"}
    tensors = {("embed", "head")[grid.pp_rank]: nn.Parameter(torch.ones(3))}
    for local, expert in enumerate(grid.experts(4)):
        tensors[f"h.0.e.{local}.w"] = nn.Parameter(torch.tensor(10.0 * grid.pp_rank + expert))
    with stepvault.Store(folder / "named") as store:
        store.save(0, {"model": Parallel(module_of(tensors), rules, grid, ties={"head": "embed"})})


def embedding():
    return torch.randn(50257, 4, generator=torch.Generator().manual_seed(0))


def zero_weights():
    generator = torch.Generator().manual_seed(1)
    return {key: torch.randn(s, generator=generator) for key, (s, _) in ZERO_PARAMETERS.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, torchrun):
    folder = tmp_path_factory.mktemp("ranks")
    with stepvault.Store(folder / "vocabulary") as store:
        padded = torch.cat([embedding(), torch.zeros(50304 - 50257, 4)])
        store.save(0, {"embed": Split(padded, VOCABULARY, Grid())})
    with stepvault.Store(folder / "zero") as store:
        store.save(0, {"model": zero_weights()})
    torchrun(4, SCRIPT, "scenarios", folder)
    return folder


def test_50257_rows_go_from_tp_1_to_4_to_2(folder):
    halves = torch.zeros(2, 25216, 4)
    with stepvault.Store(folder / "vocabulary") as store:
        for rank, half in enumerate(halves):
            assert store.load({"embed": Split(half, VOCABULARY, Grid(tp=2, rank=rank))}).ranks == 4
    rows = halves.flatten(0, 1)
    assert torch.equal(rows[:50257], embedding()) and not rows[50257:].any()


def test_another_layout_is_told_which_drifted_copy_it_got(folder):
    state = {"norm": torch.empty(5), "kv": torch.empty(6, 2)}
    warned = pytest.warns(stepvault.StoreWarning, match="rank 0's copy")
    with stepvault.Store(folder / "drifted") as store, warned:
        store.load(state)
    assert not state["norm"].any() and state["kv"][:, 0].tolist() == [0, 0, 0, 2, 2, 2]


def test_zero_buffers_train_as_whole_tensors_do(folder):
    weights = {key: nn.Parameter(tensor) for key, tensor in zero_weights().items()}
    optimizer = torch.optim.Adam(weights.values(), lr=0.1)
    for _ in range(3):
        for weight in weights.values():
            weight.grad = weight.detach().clone()
        optimizer.step()
    with stepvault.Store(folder / "zero") as store:
        saved = store.read()
    torch.testing.assert_close(saved["model"], weights)
    moments = {key: optimizer.state[weight]["exp_avg"] for key, weight in weights.items()}
    torch.testing.assert_close(saved["optim"]["state"]["model"]["exp_avg"], moments)


def test_ties_and_named_experts_load_on_one_rank(folder):
    pairs = list(itertools.product(range(2), range(4)))
    tensors = {
        f"h.{layer}.e.{expert}.w": nn.Parameter(torch.tensor(-1.0)) for layer, expert in pairs
    }
    tensors["embed"] = tensors["head"] = nn.Parameter(torch.zeros(3))
    model = Parallel(module_of(tensors), "* replicated", Grid(), ties={"head": "embed"})
    with stepvault.Store(folder / "named") as store:
        store.load({"model": model})
    assert [t.tolist() for t in tensors.values()] == [10 * a + b for a, b in pairs] + [[1] * 3] * 2


if __name__ == "__main__":
    warnings.simplefilter("error", stepvault.StoreWarning)
    dist.init_process_group("gloo")
    for scenario in {
        "models": [pass_models_through_layouts],
        "scenarios": [
            vocabulary_goes_from_one_rank_to_four,
            zero_buffers_change_layout_mid_run,
            ties_and_named_experts_take_the_models_names,
            drifted_replicas_return_to_their_ranks,
        ],
    }[sys.argv[1]]:
        scenario(Path(sys.argv[2]))
    dist.destroy_process_group()

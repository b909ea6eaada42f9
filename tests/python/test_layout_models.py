"""Shards are checked by what transformers' models compute with them, not only by round trips."""

import copy

import pytest
import torch
import transformers
from test_layout_ranks import MIXTRAL_RULES, PHI3_RULES, SCRIPT
from transformers.models.falcon.modeling_falcon import FalconAttention
from transformers.models.gpt_neox.modeling_gpt_neox import GPTNeoXAttention

import stepvault
from stepvault.layout import Grid, Parallel, Split

SIZES = {
    "vocab_size": 101,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 5,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "pad_token_id": 0,
    "eos_token_id": 1,
    "initializer_range": 0.3,
}
CONFIGS = {
    "phi3": transformers.Phi3Config(**SIZES),
    "mixtral": transformers.MixtralConfig(**SIZES, num_local_experts=4),
}
TOKENS = torch.arange(3, 101, 7).view(2, 7)


def build(config):
    return transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, torchrun):
    """Each model takes a step and is saved whole. Four ranks then pass it through their layouts."""
    folder, models = tmp_path_factory.mktemp("models"), {}
    torch.manual_seed(0)
    for name, config in CONFIGS.items():
        model = models[name] = build(config)
        optimizer = torch.optim.AdamW(model.parameters())
        model(TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()
        with stepvault.Store(folder / name) as store:
            store.save(0, {"model": model, "optim": optimizer})
    torchrun(4, SCRIPT, "models", folder)
    return folder, models


def load_shards(store, config, rules, grids):
    """One narrower model for each rank, built by transformers."""
    tp, ep = grids[0].tp, grids[0].ep
    config = copy.deepcopy(config)
    config.num_attention_heads //= tp
    config.num_key_value_heads = max(config.num_key_value_heads // tp, 1)
    config.intermediate_size //= tp
    config.vocab_size = grids[0].local_shape([config.vocab_size], "tp(0, pad=8)")[0]
    if ep > 1:
        config.num_local_experts //= ep
    shards = [build(config) for _ in grids]
    for shard, grid in zip(shards, grids, strict=True):
        for layer in shard.model.layers if ep > 1 else ():
            del layer.mlp.gate  # the whole model's router is used
        store.load({"model": Parallel(shard, rules, grid)}, partial=True)
    return shards


def replace_output(module, compute):
    def hook(_module, arguments, keywords, output):
        result = compute(*arguments, **keywords)
        return (result, *output[1:]) if isinstance(output, tuple) else result

    module.register_forward_hook(hook, with_kwargs=True)


def sharded_logits(model, shards, grids):
    """The shards' partial results are summed, as an all-reduce would."""
    model = copy.deepcopy(model)
    tensor_parallel = shards[: grids[0].tp]

    def attention(index):
        blocks = [shard.model.layers[index].self_attn for shard in tensor_parallel]
        return lambda **inputs: sum(block(**inputs)[0] for block in blocks)

    def swiglu(index):
        return lambda hidden: sum(shard.model.layers[index].mlp(hidden) for shard in shards)

    def experts(index):
        def compute(hidden, chosen, weights):
            total = 0
            for shard, grid in zip(shards, grids, strict=True):
                own = grid.experts(model.config.num_local_experts)
                here = (chosen >= own.start) & (chosen < own.stop)
                local = (chosen - own.start) * here
                total += shard.model.layers[index].mlp.experts(hidden, local, weights * here)
            return total

        return compute

    for index, layer in enumerate(model.model.layers):
        replace_output(layer.self_attn, attention(index))
        if hasattr(layer.mlp, "experts"):
            replace_output(layer.mlp.experts, experts(index))
        else:
            replace_output(layer.mlp, swiglu(index))
    replace_output(model.lm_head, lambda x: torch.cat([s.lm_head(x) for s in tensor_parallel], -1))
    return model(TOKENS, use_cache=False).logits[..., : SIZES["vocab_size"]]


@pytest.mark.parametrize(
    ("name", "rules", "degrees"),
    [
        ("phi3", PHI3_RULES, {"tp": 2}),
        ("phi3", PHI3_RULES, {"tp": 8}),
        ("mixtral", MIXTRAL_RULES, {"tp": 4}),
        ("mixtral", MIXTRAL_RULES, {"tp": 2, "dp": 2, "ep": 2}),
    ],
    ids=["phi3 tp 2", "phi3 tp 8", "mixtral tp 4", "mixtral tp 2 ep 2"],
)
@torch.no_grad()
def test_shards_compute_the_whole_models_logits(runs, name, rules, degrees):
    folder, models = runs
    grids = [Grid(**degrees, rank=rank) for rank in range(degrees["tp"] * degrees.get("dp", 1))]
    with stepvault.Store(folder / name) as store:
        assert store.history()[0].ranks == 4
        shards = load_shards(store, CONFIGS[name], rules, grids)
    logits = sharded_logits(models[name], shards, grids)
    torch.testing.assert_close(logits, models[name](TOKENS).logits, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_plain_split_of_swiglu_would_be_noticed(runs):
    folder, models = runs
    grids = [Grid(tp=2, rank=rank) for rank in range(2)]
    with stepvault.Store(folder / "phi3") as store:
        shards = load_shards(store, CONFIGS["phi3"], PHI3_RULES.replace(", fused=2", ""), grids)
    error = sharded_logits(models["phi3"], shards, grids) - models["phi3"](TOKENS).logits
    assert error.abs().max() > 0.1


@pytest.mark.parametrize("name", CONFIGS)
def test_weights_and_moments_pass_through_layouts_unchanged(runs, name):
    with stepvault.Store(runs[0] / name) as store:
        first, *later = (store.read(checkpoint) for checkpoint in reversed(store.history()))
    assert len(later) == 3
    for state in later:
        for pick in (lambda s: s["model"], lambda s: s["optim"]["state"]):
            torch.testing.assert_close(dict(pick(state)), dict(pick(first)), atol=0, rtol=0)


def falcon():
    config = transformers.FalconConfig(
        hidden_size=32, num_attention_heads=8, num_kv_heads=2, new_decoder_architecture=True
    )
    config._attn_implementation = "sdpa"
    return FalconAttention(config, layer_idx=0), "kv=2, order=grouped"


def neox():
    config = transformers.GPTNeoXConfig(hidden_size=32, num_attention_heads=8, attention_bias=False)
    config._attn_implementation = "sdpa"
    return GPTNeoXAttention(config, layer_idx=0), "order=per_head"


@pytest.mark.parametrize("make", [falcon, neox])
@pytest.mark.parametrize("tp", [1, 2, 4])
@torch.no_grad()
def test_interleaved_qkv_loads_as_contiguous_heads(tmp_path, make, tp):
    block, order = make()
    rules = {"query_key_value": f"qkv(0, heads=8, {order}, local=contiguous)", "dense": "tp(1)"}
    weights = {name: getattr(block, name).weight for name in rules}
    hidden, total = torch.randn(1, 5, 32), 0
    with stepvault.Store(tmp_path) as store:
        store.save(0, weights)
        for grid in (Grid(tp=tp, rank=rank) for rank in range(tp)):
            own = {n: torch.empty(grid.local_shape(weights[n].shape, rules[n])) for n in rules}
            store.load({name: Split(own[name], rules[name], grid) for name in rules})
            heads = (hidden @ own["query_key_value"].T).view(1, 5, -1, 4).transpose(1, 2)
            kv = (heads.shape[1] - 8 // tp) // 2
            mixed = torch.nn.functional.scaled_dot_product_attention(
                *heads.split([8 // tp, kv, kv], 1), is_causal=True, enable_gqa=True
            )
            total += mixed.transpose(1, 2).flatten(2) @ own["dense"].T
    unrotated = torch.ones(1, 5, 4), torch.zeros(1, 5, 4)
    expected = block(hidden, attention_mask=None, position_embeddings=unrotated)[0]
    torch.testing.assert_close(total, expected)

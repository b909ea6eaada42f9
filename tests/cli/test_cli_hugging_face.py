"""Real models go in, and what comes out loads with from_pretrained."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from cli_support import assert_identical, digests, load_folder
from safetensors.torch import load_file

import stepvault

TOKENS = torch.arange(12).reshape(2, 6)


def llama(tied):
    torch.manual_seed(0)
    sizes = {"vocab_size": 101, "hidden_size": 32, "intermediate_size": 48}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(**sizes, **counts, tie_word_embeddings=tied)
    return transformers.LlamaForCausalLM(config).eval()


def load(folder):
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(info.values()), info
    return model


def assert_same_model(folder, model):
    loaded = load(folder)
    assert_identical(loaded.state_dict(), model.state_dict())
    torch.testing.assert_close(loaded(TOKENS).logits, model(TOKENS).logits)
    tied = loaded.lm_head.weight is loaded.get_input_embeddings().weight
    assert tied == model.config.tie_word_embeddings
    assert ("lm_head.weight" in load_folder(folder)) != tied


@pytest.fixture
def save(tmp_path):
    """Saves a state from PyTorch, and gives the store."""

    def save_state(state):
        stepvault.Store(tmp_path / "store").save(1, state, metrics={"loss": float("nan")})
        return tmp_path / "store"

    return save_state


def test_the_real_gpt2(sv, report, out, tmp_path):
    try:
        wanted = ["model.safetensors", "config.json"]
        folder = huggingface_hub.snapshot_download("openai-community/gpt2", allow_patterns=wanted)
    except OSError as error:
        pytest.skip(f"GPT-2 cannot be downloaded: {error}")
    store, original = tmp_path / "store", load_file(Path(folder) / "model.safetensors")
    sv("import", folder, store)
    assert report("digest", store) == digests(original)
    sv("export", store, out, "--format", "hf", "--max-shard-size", "200MB")
    assert_identical(load_folder(out), original)
    model = transformers.AutoModelForCausalLM.from_pretrained(out)
    assert torch.equal(model.lm_head.weight, original["wte.weight"])
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("tied", [True, False])
def test_a_saved_model_keeps_its_names(sv, out, tmp_path, tied):
    model = llama(tied)
    model.save_pretrained(tmp_path / "in", max_shard_size="20KB")
    sv("import", tmp_path / "in", tmp_path / "store")
    sv("export", tmp_path / "store", out, "--format", "hf")
    assert_identical(load_folder(out), load_folder(tmp_path / "in"))
    assert_same_model(out, model)

    sv("export", tmp_path / "store", out, "--format", "hf", "--dtype", "bf16", "--force")
    assert json.loads((out / "config.json").read_text())["dtype"] == "bfloat16"
    assert_identical(load(out).state_dict(), model.bfloat16().state_dict())


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("form", ["training state", "another key", "state dicts", "model alone"])
def test_the_model_of_a_training_state(sv, report, save, out, tmp_path, tied, form):
    model = llama(tied)
    optimizer = torch.optim.AdamW(model.parameters())
    model(TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()
    states = {
        "training state": {"model": model, "optim": optimizer},
        "another key": {"optim": optimizer, "net": model},
        "state dicts": {"model": model.state_dict(), "optim": optimizer.state_dict()},
        "model alone": model.state_dict(),
    }
    store = save(states[form])
    assert report("log", store)[0]["metrics"] == {"loss": "NaN"}
    model.config.save_pretrained(tmp_path)
    sv("export", store, out, "--format", "hf", "--config", tmp_path / "config.json")
    assert_same_model(out, model)


@pytest.mark.parametrize("key", ["model", "student"])
def test_two_models_need_a_choice(sv, save, out, tmp_path, key):
    average = llama(False)
    store = save({key: llama(True), "ema": average})
    average.config.save_pretrained(tmp_path)
    export = ["export", store, out, "--format", "hf", "--config", tmp_path / "config.json"]
    assert "--module" in sv(*export, status=1).stderr
    assert 'no weights in "net"' in sv(*export, "--module", "net", status=1).stderr
    sv(*export, "--module", "ema")
    assert_same_model(out, average)


def test_a_config_is_needed(sv, store, out):
    assert "--config" in sv("export", store, out, "--format", "hf", status=1).stderr
    assert list(out.iterdir()) == []

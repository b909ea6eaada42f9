"""The trainer against Hugging Face's GPT-2 and PyTorch's AdamW.

The data has exactly one batch of windows, so every step sees each window once, in some order. With
--beta1 0 and --clip 0, the first moment that is saved is the step's gradient.
"""

import shutil

import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from tokenizers import Tokenizer
from training import column
from transformers import GPT2Config, GPT2LMHeadModel

# Both sides compute in FP32, from the same weights rounded to BF16.
LOSS_TOLERANCE = 1e-5  # relative
GRADIENT_TOLERANCE = 1e-3  # the norm of a tensor's error, over the tensor's norm

PROSE = """A checkpoint holds logical tensors, not the files of ranks. Each rank describes what it
holds as regions, and loading is intersecting the regions that are wanted with those that were
stored. So every load can change the layout, and one piece of code does it, whether the model was
split by rows, by columns, by layers, or into flat buffers that pay no heed to any of these."""
BATCH, CONTEXT = 4, 16
ONE_BATCH = ["--batch", BATCH, "--context", CONTEXT, "--micro-batch", 1]
GRADIENT = [*ONE_BATCH, "--beta1", 0, "--clip", 0]


def load(folder):
    model, report = GPT2LMHeadModel.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["mismatched_keys"]
    return model.eval()


def round_to_bf16(model):
    return model.bfloat16().float()


def loss_of(model, tokens):
    tokens = torch.tensor(list(tokens))
    logits = model(tokens[:-1].view(BATCH, CONTEXT)).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1:])


def error(actual, expected):
    return ((actual - expected).double().norm() / expected.double().norm()).item()


def assert_same_gradients(trainer, store, model, tokens):
    loss = loss_of(model, tokens)
    loss.backward()
    assert column(store, "loss") == pytest.approx([loss.item()], rel=LOSS_TOLERANCE)
    saved = trainer.tensors(store, "optim.moment1.*")
    errors = {n: error(saved[f"optim.moment1.{n}"], p.grad) for n, p in model.named_parameters()}
    assert max(errors.values()) < GRADIENT_TOLERANCE, errors
    norm = sum(p.grad.double().square().sum().item() for p in model.parameters()) ** 0.5
    assert column(store, "grad_norm") == pytest.approx([norm], rel=GRADIENT_TOLERANCE)


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(PROSE.encode()[: BATCH * CONTEXT + 1])
    return path


def small_model(**config):
    torch.manual_seed(0)
    shape = {"vocab_size": 259, "n_positions": 20, "n_embd": 48, "n_layer": 2, "n_head": 6}
    model = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0, **config))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def imported(trainer, model, folder):
    model.save_pretrained(folder / "hf")
    trainer.stepvault("import", folder / "hf", folder / "init")
    return folder / "init"


def test_distilgpt2_in_three_dimensions(trainer, tmp_path):
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    try:
        folder = snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    except OSError as failure:
        pytest.skip(f"distilgpt2 cannot be downloaded: {failure}")
    tokens = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(PROSE).ids
    # The last token is the vocabulary's last row, right before the padding.
    tokens = [*tokens[: BATCH * CONTEXT], 50256]
    store, data = tmp_path / "store", tmp_path / "tokens"
    data.write_bytes(b"".join(token.to_bytes(2, "little") for token in tokens))
    trainer.stepvault("import", folder, tmp_path / "init")
    options = [*GRADIENT, "--init", tmp_path / "init", "--token-bytes", 2]
    trainer.train(store, 1, *options, data=data, layout=(2, 2, 2))
    assert_same_gradients(trainer, store, round_to_bf16(load(folder)), tokens)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_names_without_prefix_or_config(trainer, tmp_path, data, dtype):
    model = small_model().to(dtype)
    save_file(model.transformer.state_dict(), tmp_path / "model.safetensors")
    trainer.stepvault("import", tmp_path / "model.safetensors", tmp_path / "init")
    store, options = tmp_path / "store", [*GRADIENT, "--init", tmp_path / "init"]
    assert "give --heads" in trainer.train(store, 1, *options, data=data, status=2).stderr
    trainer.train(store, 1, *options, "--heads", 6, "--zero", 3, data=data, layout=(2, 3, 1))
    assert_same_gradients(trainer, store, round_to_bf16(model), data.read_bytes())


def test_updates_are_those_of_pytorchs_adamw(trainer, tmp_path, data):
    store, masters, working = tmp_path / "store", small_model(), small_model()
    first = {name: p.detach().clone() for name, p in masters.named_parameters()}
    options = ["--init", imported(trainer, masters, tmp_path), "--warmup", 2, "--epsilon", 1e-5]
    trainer.train(store, 4, *ONE_BATCH, *options, "--weight-decay", 1, data=data)
    assert min(column(store, "grad_norm")) > 1, "the steps should be clipped"

    groups = [
        {"params": [p for p in masters.parameters() if p.ndim == ndim], "weight_decay": ndim - 1}
        for ndim in (1, 2)
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), eps=1e-5)
    for rate in column(store, "lr"):
        working.load_state_dict(masters.state_dict())
        loss = loss_of(round_to_bf16(working), data.read_bytes())
        gradients = torch.autograd.grad(loss, list(working.parameters()))
        for master, gradient in zip(masters.parameters(), gradients, strict=True):
            master.grad = gradient
        torch.nn.utils.clip_grad_norm_(masters.parameters(), 1)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()

    saved = trainer.tensors(store)
    for name, master in masters.named_parameters():
        ours = saved[f"optim.master.{name}"]
        assert error(ours - first[name], master.detach() - first[name]) < 5e-3, name
        assert torch.equal(saved[name], ours.bfloat16())


def test_an_export_loads_with_from_pretrained(trainer, tmp_path, data):
    store = tmp_path / "store"
    trainer.train(store, 11, *ONE_BATCH, "--save-every", 10, data=data, layout=(1, 2, 2))
    trainer.stepvault("export", store, tmp_path / "hf", "--format", "hf", "--ref", 10)
    loss = loss_of(load(tmp_path / "hf"), data.read_bytes()).item()
    assert column(store, "loss")[-1] == pytest.approx(loss, rel=LOSS_TOLERANCE)


def test_what_cannot_be_trained_is_refused(trainer, tmp_path):
    init = imported(trainer, small_model(activation_function="relu"), tmp_path)
    done = trainer.train(tmp_path / "store", 1, "--init", init, status=2)
    assert "activation_function" in done.stderr
    assert "give it as --init" in trainer.train(init, 1, status=2).stderr

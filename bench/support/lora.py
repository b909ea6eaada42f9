"""What the second checkpoint of a LoRA fine-tune adds to a store."""

import math

import torch
from support.measure import files_under
from transformers import GPT2Config, GPT2LMHeadModel

import stepvault

LORA_RANK = 8


class Adapted(torch.nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = torch.nn.Linear(base.nx, LORA_RANK, bias=False)
        self.up = torch.nn.Linear(LORA_RANK, base.nf, bias=False)
        torch.nn.init.zeros_(self.up.weight)

    def forward(self, inputs):
        return self.base(inputs) + self.up(self.down(inputs))


def measure(folder, scale):
    config = GPT2Config(n_layer=math.ceil(12 * scale))
    model = GPT2LMHeadModel(config).requires_grad_(False)
    for block in model.transformer.h:
        block.attn.c_attn = Adapted(block.attn.c_attn)
    optimizer = torch.optim.AdamW(weight for weight in model.parameters() if weight.requires_grad)
    sizes = []
    with stepvault.Store(folder / "lora") as store:
        for step in (1, 2):
            tokens = torch.randint(config.vocab_size, (1, 32))
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            checkpoint = store.save(step, {"model": model, "optim": optimizer})
            sizes.append(sum(path.stat().st_size for path in files_under(folder / "lora")))
    changed = sum(
        weight.nbytes + sum(tensor.nbytes for tensor in state.values())
        for weight, state in optimizer.state.items()
    )
    return {"logical": checkpoint.logical_bytes, "changed": changed, "added": sizes[1] - sizes[0]}

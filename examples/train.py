"""Trains a small model, and resumes where it stopped however it was stopped.

python examples/train.py runs/demo
torchrun --nproc-per-node 2 examples/train.py runs/demo2
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

import stepvault

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store", nargs="?", default="runs/demo")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--save-every", type=int, default=50)
arguments = parser.parse_args()

torch.manual_seed(int(os.environ.get("RANK", "0")))
model = nn.Sequential(nn.Linear(16, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 1))
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.995)

store = stepvault.Store(arguments.store)
state = {"model": model, "optim": optimizer, "sched": scheduler, "rng": stepvault.GlobalRNG()}
checkpoint = store.resume(state)
if checkpoint:
    print(f"resumed from step {checkpoint.step}")

for step in range(checkpoint.step + 1 if checkpoint else 1, arguments.steps + 1):
    inputs = torch.randn(64, 16)
    loss = nn.functional.mse_loss(model(inputs), inputs[:, :1].sin() + inputs[:, 1:2])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    if step % arguments.save_every == 0 or step == arguments.steps:
        store.save_async(step, state, metrics={"loss": loss}, overlap=optimizer)
        print(f"step {step}: loss {loss.item():.6f}")

store.close()
if dist.is_initialized():
    dist.destroy_process_group()

"""A training loop that `stepvault run` can restart, stop and rewind.

stepvault run runs/demo -- torchrun --nproc-per-node 2 examples/supervised.py runs/demo
stepvault run runs/drill -- python examples/supervised.py runs/drill --corrupt-at 230
"""

import argparse
import json
import os

import torch
import torch.distributed as dist
from torch import nn

import stepvault

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--save-every", type=int, default=50)
parser.add_argument("--log-file", default=os.devnull, help="append a line of JSON a step")
parser.add_argument("--unguarded", action="store_true", help="no detector")
parser.add_argument("--corrupt-at", type=int, help="a drill: corrupt the moments after this batch")
arguments = parser.parse_args()

rank = int(os.environ.get("RANK", "0"))
torch.manual_seed(0)
teacher = torch.randn(16, 8)
model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 8))
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)


def loss_on(batch):
    """Everything random follows from the batch's number, so any number of ranks can resume."""
    torch.manual_seed(batch * 1024 + rank)
    inputs = torch.randn(256, 16)
    labels = torch.multinomial((inputs @ teacher / 2).softmax(1), 1)[:, 0]
    return nn.functional.cross_entropy(model(inputs), labels)


store = stepvault.Store(arguments.store)
watch = stepvault.Watch(
    store, save_every=arguments.save_every, last_step=arguments.steps, guard=not arguments.unguarded
)
state = {"model": model, "optim": optimizer, "watch": watch}
store.resume(state)
directives = store.directives
directives.apply(optimizer)

with watch, store, open(arguments.log_file if rank == 0 else os.devnull, "a", buffering=1) as log:
    for step in range(directives.step + 1, arguments.steps + 1):
        loss = loss_on(directives.batch(step))
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        verdict = watch.step(step, loss, norm)
        if verdict.update:
            with directives.scaled_lr(optimizer, step):
                optimizer.step()
        if directives.batch(step) == arguments.corrupt_at:
            for moments in optimizer.state.values():
                moments["exp_avg"] *= 65536
        print(json.dumps({"step": step, "loss": loss.item(), "grad_norm": norm.item()}), file=log)
        if verdict.save:
            store.save_async(step, state, metrics={"loss": loss})
        if verdict.stop:
            break

if dist.is_initialized():
    dist.destroy_process_group()

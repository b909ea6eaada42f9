"""Under torchrun, saves replicas that differ, and per-rank state, in the store that is named."""

import sys

import torch
import torch.distributed as dist

import stepvault

dist.init_process_group("gloo")
rank = dist.get_rank()
own = stepvault.PerRank(torch.full((3,), rank + 1, dtype=torch.uint8))
drifted = torch.full((4,), rank + 7, dtype=torch.uint8)
with stepvault.Store(sys.argv[1]) as store:
    store.save(0, {"drifted": drifted, "own": own, "position": 10 * rank})
dist.destroy_process_group()

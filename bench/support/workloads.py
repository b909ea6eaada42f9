"""The states that are saved, with the values that Adam leaves, and a stand-in for training."""

import math
import time

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

WIDTH = 768
CHANGE_STRIDE = 4096
TITLES = {"gpt": "GPT-2 state", "small": "small tensors", "large": "one tensor"}


def gpt_shapes(scale):
    shapes = {
        "wte.weight": (math.ceil(50257 * scale), WIDTH),
        "wpe.weight": (math.ceil(1024 * scale), WIDTH),
        "ln_f.weight": (WIDTH,),
        "ln_f.bias": (WIDTH,),
    }
    layer = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    for index in range(math.ceil(12 * scale)):
        for name, shape in layer.items():
            shapes[f"h.{index}.{name}.weight"] = shape
            shapes[f"h.{index}.{name}.bias"] = shape[-1:]
    return shapes


def log_normal(shape, deviation):
    return torch.randn(shape).mul_(deviation).exp_()


def weights(shape):
    return torch.randn(shape).mul_(0.04 * log_normal((*shape[:-1], 1), 0.25))


def moments(shape, row_spread):
    """As in gpt_state.c: gradient scales vary by row and column, and the betas are 0.9 and 0.95."""
    gradient = 1e-4 * log_normal((*shape[:-1], 1), row_spread) * log_normal(shape[-1:], 0.3)
    return {
        "exp_avg": torch.randn(shape).mul_(0.23).mul_(gradient),
        "exp_avg_sq": torch.randn(shape).mul_(0.115).add_(1).mul_(gradient).square_(),
    }


class Workload(torch.optim.Optimizer):
    """BF16 parameters whose optimizer state is an FP32 master and two moments; or one FP32 tensor.

    `tensors` is the flat state, of DTensors split by rows if there are several ranks.
    `local` is this rank's part of it, for peers that know nothing of ranks.
    """

    def __init__(self, name, scale):
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.ranks = dist.get_world_size() if dist.is_initialized() else 1
        self.mesh = init_device_mesh("cpu", (self.ranks,)) if self.ranks > 1 else None
        self.tensors, self.local, self.changes = {}, {}, 0
        torch.manual_seed(self.rank)
        if name == "large":
            shape = (math.ceil(5e9 * scale / 4 / 8192), 8192)
            states = {self.add("model.table", weights(self.own_shape(shape)), shape): {}}
        elif name == "small":
            count = math.ceil(5000 * scale)
            states = dict(self.add_parameter(f"h.{i}.weight", (16, 64)) for i in range(count))
        else:
            states = dict(self.add_parameter(*item) for item in gpt_shapes(scale).items())
        super().__init__(list(states), {})
        self.state.update(states)
        self.bytes = sum(tensor.numel() * tensor.itemsize for tensor in self.tensors.values())

    def own_shape(self, shape):
        rows = math.ceil(shape[0] / self.ranks)
        return (max(0, min(rows, shape[0] - rows * self.rank)), *shape[1:])

    def add(self, name, local, shape):
        self.local[name] = self.tensors[name] = local
        if self.mesh:
            stride = torch.empty(shape, device="meta").stride()
            self.tensors[name] = DTensor.from_local(
                local, self.mesh, [Shard(0)], shape=torch.Size(shape), stride=stride
            )
        return self.tensors[name]

    def add_parameter(self, name, shape):
        own = self.own_shape(shape)
        state = {"master": weights(own), **moments(own, 1.5 if name == "wte.weight" else 0.5)}
        added = {key: self.add(f"{key}.{name}", state[key], shape) for key in state}
        return self.add(f"model.{name}", state["master"].bfloat16(), shape), added

    def step(self):
        """Changes every 16 KiB of every tensor, so that a save reuses nothing of the last."""
        self.changes += 1
        for name, tensor in self.local.items():
            values = tensor.view(-1)[self.changes % 64 :: CHANGE_STRIDE]
            if tensor.dtype == torch.float32:
                values.view(torch.int32).add_(1 << 16)
            else:
                master = self.local[name.replace("model.", "master.", 1)]
                values.copy_(master.view(-1)[self.changes % 64 :: CHANGE_STRIDE])

    def erase(self):
        for tensor in self.local.values():
            tensor.fill_(1)

    def fingerprint(self):
        return [int(tensor.view(-1).view(torch.int64).sum()) for tensor in self.local.values()]


class Passes:
    """Forward and backward passes of about `seconds`: on these cores, or waiting for a device."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.left, self.right, self.product = torch.randn(3, 768, 768)
        self.products, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            torch.mm(self.left, self.right, out=self.product)
            self.products += 1

    def compute(self):
        for _ in range(self.products):
            torch.mm(self.left, self.right, out=self.product)

    def wait(self):
        time.sleep(self.seconds)

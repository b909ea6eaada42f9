"""Checkpoints of a transformer that trains with Adam on one GPU: Stepvault against DCP."""

import argparse
import os
import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support.measure import evict, stopwatch
from support.report import milliseconds, spread, table
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

import stepvault

WIDTH, CONTEXT = 2048, 1024
QUIET_STEPS = 6
OURS, PINNED = "Stepvault", "pinned cudaMemcpy"


class Training:
    """FP32 weights and moments, BF16 passes, and a loss that the host reads at every step."""

    def __init__(self, parameters, tokens):
        with torch.device("cuda"):
            self.model = torch.nn.Sequential(
                *(
                    torch.nn.TransformerEncoderLayer(
                        WIDTH, 16, 4 * WIDTH, 0.0, batch_first=True, norm_first=True
                    )
                    for _ in range(max(1, round(parameters / 12 / WIDTH**2)))
                )
            )
        self.batch = (max(1, tokens // CONTEXT), CONTEXT, WIDTH)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=True)
        for _ in range(8):
            self.step()
        self.state = {"model": self.model, "optim": self.optimizer}
        self.tensors = self.model.state_dict()
        for name, weight in self.model.named_parameters():
            self.tensors |= {f"{k}.{name}": v for k, v in self.optimizer.state[weight].items()}
        self.bytes = sum(tensor.nbytes for tensor in self.tensors.values())

    def step(self, before_update=lambda: None):
        inputs = torch.randn(self.batch, device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = (self.model(inputs) - inputs.roll(1, 1)).square().mean()
        loss.backward()
        before_update()
        self.optimizer.step()
        self.optimizer.zero_grad()
        loss.item()

    def fingerprint(self):
        return [int(tensor.view(-1).view(torch.int32).sum()) for tensor in self.tensors.values()]


class Ours:
    def __init__(self, folder, training):
        self.folder, self.training, self.store = folder, training, stepvault.Store(folder)

    def start(self):
        """Returns the save, and what must be called before the optimizer's step."""
        pending = self.store.save_async(1, self.training.state, overlap=self.training.optimizer)
        return pending, lambda: None

    def load(self):
        self.store.load(self.training.state)

    def clear(self):
        for pack in self.folder.rglob("*.pack"):
            pack.unlink()

    def close(self):
        self.store.close()


class Dcp:
    """Stages in the background into cached, pinned memory, and writes on a thread or a process."""

    def __init__(self, folder, training, kind):
        self.folder, self.tensors, self.kind = folder, training.tensors, kind
        shared = kind == AsyncCheckpointerType.PROCESS
        self.stager = DefaultStager(StagingOptions(True, shared, True, True))

    def start(self):
        response = dcp.async_save(
            self.tensors,
            storage_writer=dcp.FileSystemWriter(self.folder, thread_count=8),
            async_checkpointer_type=self.kind,
            async_stager=self.stager,
        )
        return response.upload_completion, response.staging_completion.result

    def load(self):
        dcp.load(self.tensors, storage_reader=dcp.FileSystemReader(self.folder))

    def clear(self):
        shutil.rmtree(self.folder)

    def close(self):
        self.stager.close()


def time_lost(contender, training):
    """How much longer training takes until the save is durable, than just before and after."""
    quiet = [stopwatch(training.step) for _ in range(QUIET_STEPS)][2:]
    start = time.perf_counter()
    saving, before_update = contender.start()
    yield "call", time.perf_counter() - start
    steps = 0
    while steps == 0 or not saving.done():
        training.step(before_update)
        steps += 1
    saving.result()
    seconds = time.perf_counter() - start
    usual = mean(quiet + [stopwatch(training.step) for _ in range(QUIET_STEPS - 2)])
    yield "until durable", seconds
    yield "training lost", seconds - steps * usual
    yield "usual step", usual


def copies(ours, training):
    """The whole state to the host: as the one copy that a program could do, and as a snapshot."""
    size = min(training.bytes, 1 << 30)
    source = torch.empty(size, dtype=torch.uint8, device="cuda")
    target = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    yield PINNED, min(stopwatch(target.copy_, source) for _ in range(4)) * training.bytes / size
    yield OURS, stopwatch(lambda: ours.start()[0].wait_copied())
    ours.store.wait()


def loads(contender, training, saved):
    for figure in ("cold load", "warm load"):
        torch._foreach_zero_(list(training.tensors.values()))
        if figure == "cold load":
            evict(contender.folder)
        torch.cuda.synchronize()
        yield figure, stopwatch(lambda: (contender.load(), torch.cuda.synchronize()))
        if training.fingerprint() != saved:
            raise RuntimeError(f"{type(contender).__name__} loaded something else")


def measure(contenders, training, rounds):
    figures = defaultdict(lambda: defaultdict(list))

    def note(name, results):
        for figure, seconds in results:
            figures[figure][name].append(seconds)
            print(f"{name}: {figure}: {seconds:.3f} s", flush=True)

    for name, contender in contenders.items():
        start = time.perf_counter()
        saving, _ = contender.start()
        note(name, [("first call", time.perf_counter() - start)])
        saving.result()
        if name == "DCP, process":
            contender.clear()
    saved = training.fingerprint()
    for _ in range(rounds):
        for name in (OURS, "DCP, thread"):
            note(name, loads(contenders[name], training, saved))
    for name in (OURS, "DCP, thread"):
        contenders[name].clear()
    for _ in range(rounds):
        for name, contender in contenders.items():
            os.sync()
            note(name, time_lost(contender, training))
            contender.clear()
        for name, seconds in copies(contenders[OURS], training):
            note(name, [("to host", seconds)])
        contenders[OURS].clear()
    return figures


def report(figures, training):
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {os.cpu_count()} cores")
    print(f"{training.bytes / 1e9:.2f} GB in {len(training.tensors)} tensors\n")
    names = list(dict.fromkeys(name for times in figures.values() for name in times))
    rows = [[figure, *(milliseconds(by[name]) for name in names)] for figure, by in figures.items()]
    print(table(["ms: median (least to most)", *names], rows))
    rows = []
    for figure, most in (("to host", 1 / 0.9), ("training lost", 0.5), ("cold load", 0.5)):
        peers = {name: times for name, times in figures[figure].items() if times and name != OURS}
        peer = min(peers, key=lambda name: median(peers[name]))
        ratios = [
            own / theirs for own, theirs in zip(figures[figure][OURS], peers[peer], strict=True)
        ]
        met = median(figures[figure][OURS]) <= most * median(peers[peer])
        rows.append([figure, peer, spread(ratios, 2), f"{most:.2f}: {'met' if met else 'MISSED'}"])
    print(table(["figure", "best peer", "our time over theirs", "target"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=float, default=1e9)
    parser.add_argument("--tokens", type=int, default=16384, help="in a step")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", default=".", help="on the disk to use; needs thrice the state")
    options = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    training = Training(options.parameters, options.tokens)
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        folder = Path(temporary).resolve()
        dist.init_process_group("gloo", f"file://{folder}/group", rank=0, world_size=1)
        contenders = {OURS: Ours(folder / "ours", training)}
        for kind in (AsyncCheckpointerType.THREAD, AsyncCheckpointerType.PROCESS):
            contenders[f"DCP, {kind.value}"] = Dcp(folder / kind.value, training, kind)
        report(measure(contenders, training, options.rounds), training)
        for contender in contenders.values():
            contender.close()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

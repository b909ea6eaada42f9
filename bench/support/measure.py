"""One contender's turn in one round. Every rank takes part, and the slowest one's time counts."""

import gc
import mmap
import os
import shutil
import statistics
import time
from contextlib import closing

import torch
import torch.distributed as dist


def barrier():
    if dist.is_initialized():
        dist.barrier()


def slowest(seconds):
    value = torch.tensor(seconds, dtype=torch.float64)
    if dist.is_initialized():
        dist.all_reduce(value, dist.ReduceOp.MAX)
    return float(value)


def settle():
    """Finishes the write-back and discards that earlier work left."""
    gc.collect()
    barrier()
    os.sync()
    time.sleep(0.1)
    barrier()


def warm_free_memory(workload):
    """A virtual machine may hand idle memory back to its host, and getting it again is slow. That
    would count against whoever fills the page cache or allocates a copy, as the peers do."""
    with mmap.mmap(-1, int(1.5 * workload.bytes / workload.ranks), mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        torch.frombuffer(memory, dtype=torch.uint8)[:: mmap.PAGESIZE] = 1
    barrier()


def stopwatch(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def files_under(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def evict(folder):
    for path in files_under(folder):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def empty(folder, workload):
    barrier()
    if workload.rank == 0:
        shutil.rmtree(folder)
        folder.mkdir()
    barrier()


def blocking(make, folder, workload, cases):
    """Yields figures and their seconds."""
    with closing(make(folder, workload)) as contender:
        if contender.keeps_history:
            contender.save(0)
            workload.step()
        settle()
        warm_free_memory(workload)
        seconds = slowest(stopwatch(contender.save, 1))
    if "save" in cases:
        yield "save", seconds
    if "load" in cases:
        saved = workload.fingerprint()
        for figure in ("cold load", "warm load"):
            workload.erase()
            with closing(make(folder, workload)) as contender:
                settle()
                if figure == "cold load":
                    evict(folder)
                warm_free_memory(workload)
                yield figure, slowest(stopwatch(contender.load, 1))
            if workload.fingerprint() != saved:
                raise RuntimeError(f"{type(contender).__name__} loaded something else")
    empty(folder, workload)


def time_lost(contender, step, workload, passes):
    """How much longer training takes from the start of a save until it is durable."""

    def train():
        passes()
        workload.step()

    settle()
    usual = statistics.median(stopwatch(train) for _ in range(3))
    warm_free_memory(workload)
    start = time.perf_counter()
    pending, steps = contender.start(step), 0
    while steps == 0 or not pending.done():
        train()
        steps += 1
    pending.result()
    return time.perf_counter() - start - steps * usual


def background(make, folder, workload, cases, passes):
    """Yields figures and their seconds. The first save, which allocates any cache, is not timed."""
    with closing(make(folder, workload)) as contender:
        contender.start(0).result()
        workload.step()
        if "stall" in cases:
            settle()
            warm_free_memory(workload)
            start = time.perf_counter()
            pending = contender.start(1)
            stall = time.perf_counter() - start
            pending.result()
            yield "stall", slowest(stall)
        if "lost" in cases:
            yield "lost, busy cores", slowest(time_lost(contender, 2, workload, passes.compute))
            yield "lost, idle cores", slowest(time_lost(contender, 3, workload, passes.wait))
    empty(folder, workload)

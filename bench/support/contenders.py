"""Each way to save and load. A save is durable on return, and a load fills the given tensors."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

import stepvault
import stepvault.dcp


def sync(*paths):
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


class Contender:
    """`start` begins a background save and returns something with done() and result()."""

    # Whether the first save differs from later ones, which are the ones timed.
    keeps_history = False

    def __init__(self, folder, workload):
        self.folder, self.workload = folder, workload
        self.tensors, self.local = workload.tensors, workload.local

    def path(self, step):
        return self.folder / f"step-{step}"

    def own_file(self, step):
        return self.folder / f"step-{step}-rank-{self.workload.rank}"

    def sync_tree(self, step):
        sync(*self.path(step).rglob("*"), self.path(step), self.folder)

    def close(self):
        pass


class Safetensors(Contender):
    def __init__(self, folder, workload, backend):
        super().__init__(folder, workload)
        self.backend = backend

    def save(self, step):
        safetensors.torch.save_file(self.local, self.own_file(step))
        sync(self.own_file(step), self.folder)

    def load(self, step):
        with safetensors.safe_open(self.own_file(step), "pt", backend=self.backend) as file:
            for name in file.offset_keys():
                self.local[name].copy_(file.get_tensor(name))


class TorchSave(Contender):
    def save(self, step):
        torch.save(self.local, self.own_file(step))
        sync(self.own_file(step), self.folder)

    def load(self, step):
        for name, tensor in torch.load(self.own_file(step), mmap=True).items():
            self.local[name].copy_(tensor)


class Dcp(Contender):
    def __init__(self, folder, workload, threads=1, cached=False):
        super().__init__(folder, workload)
        self.threads = threads
        self.stager = DefaultStager(StagingOptions(False, False, False, False)) if cached else None

    def writer(self, step):
        return dcp.FileSystemWriter(self.path(step), thread_count=self.threads)

    def reader(self, step):
        return dcp.FileSystemReader(self.path(step))

    def save(self, step):
        dcp.save(self.tensors, storage_writer=self.writer(step))

    def start(self, step):
        writer = self.writer(step)
        return dcp.async_save(self.tensors, storage_writer=writer, async_stager=self.stager)

    def load(self, step):
        dcp.load(self.tensors, storage_reader=self.reader(step))

    def close(self):
        if self.stager:
            self.stager.close()


class Torchsnapshot(Contender):
    def __init__(self, folder, workload):
        super().__init__(folder, workload)
        # Its last release decorates three copying helpers with this, which PyTorch has removed.
        if not hasattr(torch.jit, "script"):
            torch.jit.script = lambda function: function
        import torchsnapshot

        self.snapshot = torchsnapshot.Snapshot
        self.state = {"state": torchsnapshot.StateDict(self.local)}

    def save(self, step):
        self.snapshot.take(str(self.path(step)), self.state)
        self.sync_tree(step)

    def start(self, step):
        pending = self.snapshot.async_take(str(self.path(step)), self.state)
        waiter = ThreadPoolExecutor(1)
        durable = waiter.submit(lambda: (pending.wait(), self.sync_tree(step)))
        waiter.shutdown(wait=False)
        return durable

    def load(self, step):
        self.snapshot(str(self.path(step))).restore(self.state)


class TorchCheckpointing(Contender):
    """Its background saves need CUDA by default, so only its blocking ones are timed."""

    def __init__(self, folder, workload):
        super().__init__(folder, workload)
        from torch_checkpointing import CheckpointManager
        from torch_checkpointing.storage.filesystem import LocalFileSystemStorageConfig

        config = CheckpointManager.Config.with_sync_save()
        # Its default, direct I/O, makes unaligned writes, which ext4 refuses.
        config.storage_config = LocalFileSystemStorageConfig(use_direct_io=False)
        self.manager = config.build()

    def save(self, step):
        self.manager.save(str(self.path(step)), {"state": self.local})
        if self.workload.ranks > 1:
            torch.distributed.barrier()  # rank 0 renames the folder into place
        self.sync_tree(step)

    def load(self, step):
        self.manager.load(str(self.path(step)), into={"state": self.local})

    def close(self):
        self.manager.close()


class Stepvault(Contender):
    keeps_history = True

    def __init__(self, folder, workload, overlap=False):
        super().__init__(folder, workload)
        self.store = stepvault.Store(folder / "store")
        self.overlap = workload if overlap else None

    def save(self, step):
        self.store.save(step, self.tensors)

    def start(self, step):
        return self.store.save_async(step, self.tensors, overlap=self.overlap)

    def load(self, step):
        self.store.load(self.tensors, ref=str(step))

    def close(self):
        self.store.close()


class StepvaultDcp(Dcp):
    keeps_history = True

    def writer(self, step):
        return stepvault.dcp.Writer(self.folder / "store", step=step)

    def reader(self, step):
        return stepvault.dcp.Reader(self.folder / "store", ref=str(step))

    def close(self):
        stepvault.dcp.close(self.folder / "store")


OURS = "Stepvault"
OVERLAP = "Stepvault, overlap"
DCP = "DCP"
CACHED_DCP = "DCP, cached stager"

# Name: how to make it, and the cases that it takes part in.
CONTENDERS = {
    OURS: (Stepvault, "save load stall lost"),
    OVERLAP: (partial(Stepvault, overlap=True), "stall lost"),
    "Stepvault through DCP": (StepvaultDcp, "save load stall lost"),
    "safetensors": (partial(Safetensors, backend="mmap"), "save load"),
    "safetensors, pread": (partial(Safetensors, backend="pread"), "load"),
    "torch.save": (TorchSave, "save load"),
    DCP: (Dcp, "save load stall lost"),
    "DCP, 2 threads": (partial(Dcp, threads=2), "save"),
    "DCP, 4 threads": (partial(Dcp, threads=4), "save"),
    CACHED_DCP: (partial(Dcp, threads=2, cached=True), "stall lost"),
}
if find_spec("torchsnapshot"):
    CONTENDERS["torchsnapshot"] = (Torchsnapshot, "save load stall lost")
if find_spec("torch_checkpointing"):
    CONTENDERS["torch-checkpointing"] = (TorchCheckpointing, "save load")

"""An sv_group over torch.distributed."""

from datetime import timedelta

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from ._native import Callbacks, CData, ffi
from .errors import GroupError, InvalidError


def default_group() -> "dist.ProcessGroup | None":
    return dist.group.WORLD if dist.is_available() and dist.is_initialized() else None


class Group:
    """Gloo connections of our own between the ranks of a process group.

    The job's communicator, whatever its back end, carries none of our messages. The connections
    are not registered with torch.distributed, so a subgroup makes them without the other ranks,
    and a pending save outlives destroy_process_group.
    """

    def __init__(self, group: "dist.ProcessGroup", timeout_s: float) -> None:
        if not isinstance(group, dist.ProcessGroup):
            raise InvalidError(f"group must be a process group with this rank in it, not {group!r}")
        self.rank, self.size = group.rank(), group.size()
        self._rendezvous: Store | None = group.get_group_store()
        self._timeout = timedelta(seconds=timeout_s)
        self._gloo: dist.ProcessGroupGloo | None = None

    def describe(self, callbacks: Callbacks) -> CData:
        group = ffi.new("sv_group *", {"rank": self.rank, "size": self.size})
        callbacks.bind(
            group,
            send=lambda peer, data, size: self._transfer("send", peer, _view(data, size)),
            receive=lambda peer, data, size: self._transfer("recv", peer, _view(data, size)),
        )
        return group

    def connect(self) -> None:
        """Collective the first time, so a store that one rank only reads from never waits."""
        if self._rendezvous is None:
            return
        rendezvous, self._rendezvous = self._rendezvous, None
        try:
            serial = rendezvous.add(f"stepvault/connections/{self.rank}", 1)
            keys = PrefixStore(f"stepvault/{serial}/", rendezvous)
            self._gloo = dist.ProcessGroupGloo(keys, self.rank, self.size, self._timeout)
        except RuntimeError as cause:
            raise GroupError(
                f"rank {self.rank} could not reach the other ranks: {cause}\nEvery rank must save "
                "and load. For one rank alone, open the store with distributed=False."
            ) from cause

    def close(self) -> None:
        self._rendezvous = self._gloo = None

    def _transfer(self, verb: str, peer: int, message: torch.Tensor) -> None:
        if self._gloo is None:
            raise GroupError("the connections between ranks are closed; restart the job")
        try:
            getattr(self._gloo, verb)([message], peer, 0).wait(self._timeout)
        except RuntimeError as cause:
            # Closing ours tells the ranks that wait for this one, long before their time limit.
            self.close()
            raise GroupError(
                f"rank {self.rank} lost rank {peer}, which died or did not answer in "
                f"{self._timeout.total_seconds():g} s: {cause}"
            ) from None


def _view(data: CData, size: int) -> torch.Tensor:
    return torch.frombuffer(ffi.buffer(data, size), dtype=torch.uint8)

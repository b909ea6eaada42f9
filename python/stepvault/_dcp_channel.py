"""What outlives a DCP Writer or Reader: the open store and the staging buffers."""

import os
import threading
import time
import weakref
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

from ._session import Session

_KEPT_OPEN = 4
_START_TIMEOUT_S = 120


class Flight:
    """A staged save. DCP tells a writer nothing when planning fails or the save runs in another
    process, but it gives each save a thread, which ends with it."""

    def __init__(self) -> None:
        self.thread: threading.Thread | None = None
        self.written = threading.Event()

    def wait(self) -> bool:
        """Whether the staged tensors are known to be out of use."""
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self.written.wait(0.005):
            if self.thread is threading.current_thread():
                return False
            if self.thread and not self.thread.is_alive():
                return True
            if not self.thread and time.monotonic() > deadline:
                return False
        if self.thread and self.thread is not threading.current_thread():
            self.thread.join(1)  # DCP's closing collective must not mix with the next save's
        return True


class Channel:
    def __init__(self) -> None:
        self.lock = threading.Lock()  # held while the session is in use
        self.has_saved = False
        self._session: Session | None = None
        self._stager: DefaultStager | None = None
        self._flight: Flight | None = None

    def session(self, location: str, group: "dist.ProcessGroup | None") -> Session:
        if self._session is None:
            self._session = Session(location, group)
        return self._session

    def stage(self, state_dict: dict[str, Any]) -> tuple[Any, Flight]:
        """Copies into the buffers of the save before, once that has ended."""
        if self._stager is None or (self._flight and not self._flight.wait()):
            self._stager = DefaultStager(StagingOptions(False, False, False, False))
        self._flight = None
        staged = self._stager.stage(state_dict)
        self._flight = Flight()
        return staged, self._flight

    def wait(self) -> None:
        if self._flight:
            self._flight.wait()

    def close(self) -> None:
        with self.lock:
            if self._session:
                self._session.close()


_channels: dict[tuple[str, "weakref.ref[dist.ProcessGroup] | None"], Channel] = {}
_channels_lock = threading.Lock()


def channel_for(location: str, group: "dist.ProcessGroup | None", saving: bool = False) -> Channel:
    key = (location, None if group is None else weakref.ref(group))
    with _channels_lock:
        channel = _channels.setdefault(key, Channel())
        if saving:
            channel.has_saved = True
            _channels[key] = _channels.pop(key)
        # Ranks must drop their connections together, so only a group's own saves displace them.
        rivals = [
            other
            for other, kept in _channels.items()
            if kept.has_saved == saving and (other[1] == key[1] or not saving)
        ]
        destroyed = [other for other in _channels if other[1] and other[1]() is None]
        for other in {*rivals[:-_KEPT_OPEN], *destroyed}:
            del _channels[other]
        return channel


def close_channels(location: str) -> None:
    with _channels_lock:
        found = {key: channel for key, channel in _channels.items() if key[0] == location}
    for channel in found.values():
        channel.wait()
    with _channels_lock:
        closing = [_channels.pop(key) for key in list(_channels) if key[0] == location]
    for channel in closing:
        channel.close()


os.register_at_fork(after_in_child=_channels.clear)

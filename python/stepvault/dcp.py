"""Stepvault as the storage of torch.distributed.checkpoint (DCP).

dcp.save(state, storage_writer=stepvault.dcp.Writer("runs/gpt", step=step))
dcp.load(state, storage_reader=stepvault.dcp.Reader("runs/gpt"))
"""

import contextlib
import dataclasses
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat, TypeVar

import torch.distributed as dist
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, SavePlan, SavePlanner
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter, WriteResult
from torch.futures import Future

from . import _dcp_save
from ._contents import Contents
from ._dcp_channel import Flight, channel_for, close_channels
from ._dcp_load import Catalog, Descriptions
from ._group import default_group
from ._locations import absolute
from ._session import Ref, Session, collection_paused
from ._state import State
from .checkpoint import Checkpoint
from .errors import Error, InvalidError, MismatchError, StoreWarning

__all__ = ["Reader", "Writer", "close"]

_Result = TypeVar("_Result")


def close(location: str | os.PathLike[str]) -> None:
    """Waits for a staged save, and frees the buffers and connections that this process keeps for
    the store between saves. If several ranks have saved, all must call it."""
    close_channels(absolute(location))


class _Storage:
    def __init__(self, location: str | os.PathLike[str], group: "dist.ProcessGroup | None") -> None:
        self.location = absolute(location)
        self._given_group = group

    @property
    def _group(self) -> "dist.ProcessGroup | None":
        return default_group() if self._given_group is None else self._given_group

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None and absolute(checkpoint_id) != self.location:
            raise InvalidError(
                f"checkpoint_id={checkpoint_id!r} is not the store {self.location!r}. Leave it "
                "out: one store holds every step, chosen by Writer's step and Reader's ref."
            )

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return bool(os.fspath(checkpoint_id))

    @contextlib.contextmanager
    def _session(self, group: "dist.ProcessGroup | None", saving: bool) -> Iterator[Session]:
        channel = channel_for(self.location, group, saving)
        with channel.lock:
            yield channel.session(self.location, group)


class Writer(_Storage, StorageWriter, AsyncStager):
    """Saves one checkpoint of `step` in the store at `location`.

    If DCP is given a `process_group`, pass it as `group` too. The `storage_data` of the Metadata
    that DCP returns is the new `stepvault.Checkpoint`.
    """

    _synchronize_after_execute = False

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        step: int,
        metrics: Mapping[str, SupportsFloat] | None = None,
        group: "dist.ProcessGroup | None" = None,
    ) -> None:
        super().__init__(location, group)
        self.step = step
        self._metrics = dict(metrics or {})
        self._planned_together = True
        self._saved: Checkpoint | None = None
        self._flight: Flight | None = None

    def stage(self, state_dict: dict[str, Any]) -> Any:
        self._metrics = {name: _frozen(number) for name, number in self._metrics.items()}
        staged, self._flight = channel_for(self.location, self._group).stage(state_dict)
        return staged

    def __getstate__(self) -> dict[str, Any]:
        """For DCP's saving process, whose default group has the ranks of this one."""
        self._note_thread()
        return self.__dict__ | {"_given_group": None, "_flight": None}

    def storage_meta(self) -> StorageMeta:
        """The first thing that a save asks of its writer."""
        self._note_thread()
        return StorageMeta(checkpoint_id=self.location)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._planned_together = kwargs.get("use_collectives", True)

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        """A writer is not told of `no_dist` or `process_group`, but here it sees the ranks."""
        alone = self._planned_together and len(plans) == 1
        ranks = 1 if self._group is None else self._group.size()
        if self._planned_together and not alone and len(plans) != ranks:
            raise InvalidError(
                f"DCP is saving with {len(plans)} ranks, and the Writer's group has {ranks}. "
                "Pass DCP's process_group to the Writer as group=."
            )
        return [dataclasses.replace(plan, storage_data=alone) for plan in plans]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        """The whole save, commit included: it succeeds on all ranks or on none."""

        def fill(state: State) -> None:
            state.metrics = self._metrics
            _dcp_save.fill(state, plan, planner)

        try:
            with self._session(None if plan.storage_data else self._group, saving=True) as session:
                self._saved = session.save(self.step, fill)
        finally:
            if self._flight:
                self._flight.written.set()
        return _completed([])

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        metadata.storage_data = self._saved

    def _note_thread(self) -> None:
        if self._flight:
            self._flight.thread = threading.current_thread()


class Reader(_Storage, StorageReader):
    """Loads exactly the checkpoint `ref` from the store at `location`.

    After a load, `checkpoint` says which one that was. `group` matters only to per-rank entries.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        ref: Ref = "latest",
        *,
        group: "dist.ProcessGroup | None" = None,
    ) -> None:
        super().__init__(location, group)
        self.ref = ref
        self.checkpoint: Checkpoint | None = None
        self._found: Catalog | Error = InvalidError("read_metadata must be called first")

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        # After an error DCP asks again with a rank, and then would raise an AssertionError in its
        # place. The next call in its sequence raises the real one.
        if "rank" in kwargs and isinstance(self._found, Error):
            return Metadata({}, planner_data={})
        try:
            with self._open(self.ref) as (contents, session):
                self._found = catalog = Catalog(contents, session.rank, session.ranks)
        except Error as error:
            self._found = error
            raise
        return Metadata(
            Descriptions(catalog),
            planner_data={name: entry.path for name, entry in catalog.entries.items()},
            storage_data=catalog.summary,
            storage_meta=StorageMeta(checkpoint_id=self.location, save_id=catalog.summary.id),
        )

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        _ = self._catalog

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        self._catalog.check(plan)
        return dataclasses.replace(plan, storage_data=self._catalog.summary.id)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise MismatchError(
                f"ranks found different checkpoints for {self.ref!r} in {self.location!r}, so "
                "nothing was changed. Give all the same ref, or try again once no job is saving."
            )
        for name in self._catalog.optimizers_left_empty(plans):
            warnings.warn(
                f"the checkpoint has state for the optimizer {name!r}, and DCP is loading none of "
                "it, since it fills only tensors that exist. Use get_state_dict or Store.load.",
                StoreWarning,
                stacklevel=2,
            )
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        with self._open(self._catalog.summary) as (contents, _):
            self._catalog.read(contents, plan, planner)
        self.checkpoint = self._catalog.summary
        return _completed(None)

    @property
    def _catalog(self) -> Catalog:
        if isinstance(self._found, Error):
            raise self._found
        return self._found

    @contextlib.contextmanager
    def _open(self, ref: Ref) -> Iterator[tuple[Contents, Session]]:
        with (
            self._session(self._group, saving=False) as session,
            session.open(ref) as contents,
            collection_paused(),
        ):
            yield contents, session


def _frozen(number: Any) -> Any:
    return number.detach().to("cpu", copy=True) if hasattr(number, "detach") else number


def _completed(result: _Result) -> Future[_Result]:
    future: Future[_Result] = Future()
    future.set_result(result)
    return future

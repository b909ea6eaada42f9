"""The Store: saving, loading and the history of a training run."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self, SupportsFloat

import torch.distributed as dist
from torch.optim import Optimizer

from . import _build, retention
from ._contents import Contents
from ._flatten import flatten
from ._group import default_group
from ._native import check, ffi, lib
from ._plan import Plan
from ._restore import restore
from ._session import DEFAULT_TIMEOUT_S, Ref, Session, collection_paused, encode_ref
from ._state import State
from ._stored import Stored
from .checkpoint import Checkpoint, from_summary
from .errors import InvalidError, MismatchError
from .grid import Grid, whole
from .integrity import Integrity
from .layout import Rules, parse_rules
from .pending import Pending
from .recovery import Recovery


class Store(Integrity, Recovery):
    """The checkpoints of one run, in a directory that the first save creates.

    Every rank of `group`, which is the default process group if there is one, calls save,
    save_async, load and resume, in the same order. They succeed on all ranks or on none. With
    `distributed=False` this process works alone. `timeout` is how many seconds a rank waits for
    another that is alive. `engine` and `threads` choose the I/O engine and the number of workers.
    `signing_key` is a PEM file whose Ed25519 key signs the log.
    `pinned_bytes`, unless 0, limits the host memory that save_async takes for CUDA tensors.
    With `read_alone`, ranks load replicas each for itself, instead of passing them on.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        group: "dist.ProcessGroup | None" = None,
        distributed: bool = True,
        timeout: float = DEFAULT_TIMEOUT_S,
        engine: str | None = None,
        threads: int = 0,
        signing_key: str | os.PathLike[str] | None = None,
        pinned_bytes: int = 0,
        read_alone: bool = False,
    ) -> None:
        if group is not None and not distributed:
            raise InvalidError("a store with distributed=False takes no group")
        if not timeout > 0 or threads < 0:
            raise InvalidError(
                f"timeout={timeout} must be above 0, and threads={threads} not below"
            )
        pinned_bytes = _byte_count(pinned_bytes)
        self.location = os.fspath(location)
        self._open: Callable[[dist.ProcessGroup | None], Session] = lambda ranks: Session(
            location,
            ranks,
            timeout_s=timeout,
            engine=engine,
            threads=threads,
            signing_key=signing_key,
            pinned_bytes=pinned_bytes,
            read_alone=read_alone,
        )
        if distributed and group is None:
            group = default_group()
        self._awaits_group = distributed and group is None
        self._opened = self._open(group)

    def __repr__(self) -> str:
        return f"Store({self.location!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def save(
        self, step: int, state: Any, *, metrics: Mapping[str, SupportsFloat] | None = None
    ) -> Checkpoint:
        """Saves `state`. On return the checkpoint is durable, and is `latest`."""
        self._recall_directives(step)
        return self._session.save(step, _filler(state, metrics))

    def save_async(
        self,
        step: int,
        state: Any,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
        overlap: Optimizer | Iterable[Optimizer] | None = None,
    ) -> Pending:
        """Copies `state`, and saves the copy in the background, after waiting for an earlier save.

        The parameters and state of the optimizers in `overlap` are copied in the background too.
        Their next step waits for that; changing those tensors any other way before then fails the
        save. A failure is raised by `result()`, or else by the store's next call or at exit.
        """
        optimizers = () if overlap is None else overlap
        self._recall_directives(step)
        return self._session.save_async(step, _filler(state, metrics), optimizers)

    def load(
        self,
        state: Any,
        ref: Ref = "latest",
        *,
        partial: bool = False,
        keep_hyperparameters: Collection[str] = (),
    ) -> Checkpoint:
        """Loads exactly the checkpoint `ref` into `state`, in place.

        With `partial`, the checkpoint may hold more than `state` does. The checkpoint's optimizer
        settings replace the present ones, except those named in `keep_hyperparameters`.
        """
        checkpoint = self._load(
            state, "latest" if ref is None else ref, partial, keep_hyperparameters
        )
        assert checkpoint is not None
        return checkpoint

    def resume(
        self,
        state: Any,
        *,
        partial: bool = False,
        keep_hyperparameters: Collection[str] = (),
        allow_nonfinite: bool = False,
    ) -> Checkpoint | None:
        """Like `load`, for the newest checkpoint that is intact and has not turned non-finite.
        None only if none was ever committed. It sets `directives`, and applies their seed."""
        checkpoint = self._load(state, None, partial, keep_hyperparameters, allow_nonfinite)
        return checkpoint and self._directed(checkpoint, state)

    def read(self, ref: Ref = "latest", *, path: str = "") -> Any:
        """The saved state, or its entry `path`, with whole tensors on the CPU. Not collective.

        An object comes back as its state_dict. A per-rank entry is this rank's or, if the save had
        another number of ranks, a dict from each of those ranks to its copy.
        """
        session = self._session
        with session.open(ref) as contents, collection_paused():
            return _build.read(contents, path, session.rank, session.ranks)

    def history(self, *, all: bool = False) -> list[Checkpoint]:
        """`latest` and its ancestors, newest first; with `all`, abandoned checkpoints too."""
        history, item = ffi.new("sv_history **"), ffi.new("const sv_history_item **")
        self._session.call(lib.sv_history_open, all, history)
        checkpoints = []
        with ffi.gc(history[0], lib.sv_history_free):
            while True:
                check(lib.sv_history_next(history[0], item))
                if not item[0]:
                    break
                checkpoints.append(from_summary(item[0].summary))
        self._session.signals.issue_warnings()
        return checkpoints

    def reshard(
        self,
        ref: Ref = "latest",
        *,
        zero: int = 0,
        rules: Rules | None = None,
        dry_run: bool = False,
        **degrees: Any,
    ) -> tuple[Checkpoint | None, Sequence[int]]:
        """Commits a copy of `ref` that is cut for `degrees`, which are those of a layout.Grid, and
        becomes `latest`. `rules` come before the recorded ones. One rank calls it.

        Returns the copy, or None after a dry run, and the bytes that each rank would load.
        """
        grid, out = Grid(**degrees, rank=0), ffi.new("sv_checkpoint **")
        options = ffi.new("sv_reshard_options *", {"grid": grid.handle[0], "dry_run": dry_run})
        options.zero = whole(zero, "zero")
        options.ref = _ref = ffi.from_buffer(encode_ref(ref))
        options.rules = _rules = ffi.NULL if rules is None else parse_rules(rules)
        options.rank_bytes = sizes = ffi.new("uint64_t[]", grid.dp * grid.tp * grid.pp)
        self._session.call(lib.sv_reshard, options, out)
        with ffi.gc(out[0], lib.sv_checkpoint_free):
            return from_summary(lib.sv_checkpoint_summary(out[0])) if out[0] else None, list(sizes)

    def set_retention(self, rules: retention.Retention | None) -> None:
        """Records `rules` in the store. From then on every save, by any job, applies them once it
        has committed. None turns that off. One rank calls it, or all with the same rules."""
        retention.set_rules(self._session, rules)

    def get_retention(self) -> retention.Retention | None:
        return retention.get_rules(self._session)

    def gc(
        self,
        rules: retention.Retention | None = None,
        *,
        grace: timedelta | None = None,
        compact: bool = True,
        dry_run: bool = False,
    ) -> retention.Collection:
        """Applies `rules`, or else the store's, and reclaims space. One rank calls it.

        Leftovers and silent processes count as dead after `grace`, by default an hour.
        """
        return retention.collect(self._session, rules, grace, compact, dry_run)

    def copy_to(
        self, location: str | os.PathLike[str], ref: Ref | None = None, *, dry_run: bool = False
    ) -> retention.Copy:
        """Copies `ref`, or every checkpoint, moving only what is missing. One rank calls it."""
        return retention.copy(self._session, location, ref, dry_run)

    def wait(self) -> None:
        """Waits for a pending save, and raises its error unless `result()` has."""
        self._opened.wait()

    def close(self) -> None:
        """Like `wait`, and then frees the store's threads and buffers."""
        self._awaits_group = False
        self._opened.close()

    @property
    def _session(self) -> Session:
        # Without this, ranks that made their store before init_process_group would each save alone.
        if self._awaits_group and (group := default_group()) is not None:
            _ = self._opened.handle
            alone, self._opened, self._awaits_group = self._opened, self._open(group), False
            alone.close()
        return self._opened

    def _load(
        self,
        root: Any,
        ref: Ref | None,
        partial: bool,
        kept: Collection[str],
        nonfinite: bool = False,
    ) -> Checkpoint | None:
        session = self._session
        kept = [kept] if isinstance(kept, str) else kept

        plans: list[Plan] = []

        def make_plan(contents: Contents, state: State) -> Callable[[], None]:
            plan = Plan(Stored(contents), state, session.ranks, partial, kept, session.signals.warn)
            plans.clear()
            restore(root, plan, session.rank)
            plans.append(plan)
            return plan.apply

        try:
            return session.load(ref, make_plan, partial, nonfinite)
        except MismatchError as error:
            if not plans:
                raise
            with session.open(plans[0].checkpoint) as contents:
                raise plans[0].explain(Stored(contents), error) from None


def _byte_count(size: float) -> int:
    if not 0 <= size < 2**63:
        raise InvalidError(f"pinned_bytes={size} must be a number of bytes, or 0 for no limit")
    return int(size)


def _filler(root: Any, metrics: Mapping[str, SupportsFloat] | None) -> Callable[[State], None]:
    def fill(state: State) -> None:
        state.metrics = metrics or {}
        flatten(root, state)

    return fill

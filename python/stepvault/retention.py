"""Which checkpoints to keep, and what collecting and copying report."""

import math
import operator
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from ._native import Callbacks, CData, c_text, ffi, lib, text
from ._session import Ref, Session, encode_ref
from .checkpoint import Checkpoint, from_summary
from .errors import InvalidError

_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True, kw_only=True)
class Retention:
    """A checkpoint stays if any rule keeps it. "Last" goes by the order of saving.

    `keep_best` needs `metric`, and `mode` to say which end is best. These always stay: `latest`,
    tagged ones, those in use, the newest not known to be damaged, and the newest healthy one.
    """

    keep_last: int | None = None
    keep_every: int | None = None
    keep_best: int | None = None
    metric: str | None = None
    mode: Literal["min", "max"] | None = None
    keep_within: timedelta | None = None
    drop_abandoned: bool = False

    def __post_init__(self) -> None:
        for name in ("keep_last", "keep_every", "keep_best"):
            count = getattr(self, name)
            if count is not None and not (
                hasattr(count, "__index__") and 1 <= operator.index(count) < 2**63
            ):
                raise InvalidError(f"{name} is a whole number from 1 on, not {count!r}")
        best = (self.keep_best, self.metric, self.mode)
        if best != (None, None, None) and not (all(best) and self.mode in ("min", "max")):
            raise InvalidError('keep_best, metric and mode ("min" or "max") go together')
        if len(c_text(self.metric or "", "the metric")) >= lib.SV_RETENTION_METRIC_SIZE:
            raise InvalidError(f"a metric's name has under {lib.SV_RETENTION_METRIC_SIZE} bytes")
        if self.keep_within is not None and _milliseconds(self.keep_within, "keep_within") == 0:
            raise InvalidError("keep_within must be longer than 0")


@dataclass(frozen=True)
class Collection:
    """What `Store.gc` did or, in a dry run, would do. The lists are newest first."""

    kept: list[Checkpoint]
    removed: list[Checkpoint]
    kept_because: dict[str, str]  # by id
    leftover_files: int
    compacted_packs: int
    freed_bytes: int
    postponed: bool  # a copy into the store is under way, so nothing was done


@dataclass(frozen=True)
class Copy:
    """What `Store.copy_to` did or, in a dry run, would do."""

    copied: int
    present: int
    moved_bytes: int
    is_latest: bool


def _milliseconds(duration: timedelta, name: str) -> int:
    if not isinstance(duration, timedelta) or duration < timedelta(0):
        raise InvalidError(f"{name} is a datetime.timedelta that is not negative, not {duration!r}")
    return math.ceil(duration / _MILLISECOND)


def _to_c(rules: Retention | None) -> CData:
    if rules is None:
        return ffi.NULL
    if not isinstance(rules, Retention):
        raise InvalidError(f"the rules are a stepvault.Retention, not {rules!r}")
    fields = {
        "keep_last": rules.keep_last or 0,
        "keep_every": rules.keep_every or 0,
        "keep_best": rules.keep_best or 0,
        "best_metric": (rules.metric or "").encode(),
        "best_is_highest": rules.mode == "max",
        "keep_within_ms": _milliseconds(rules.keep_within or timedelta(0), "keep_within"),
        "drop_abandoned": bool(rules.drop_abandoned),
    }
    return ffi.new("sv_retention *", fields)


def set_rules(session: Session, rules: Retention | None) -> None:
    session.call(lib.sv_retention_set, _to_c(rules))


def get_rules(session: Session) -> Retention | None:
    stored = ffi.new("sv_retention *")
    session.call(lib.sv_retention_get, stored)
    rules = Retention(
        keep_last=stored.keep_last or None,
        keep_every=stored.keep_every or None,
        keep_best=stored.keep_best or None,
        metric=text(stored.best_metric) or None,
        mode=("max" if stored.best_is_highest else "min") if stored.keep_best else None,
        keep_within=stored.keep_within_ms * _MILLISECOND or None,
        drop_abandoned=stored.drop_abandoned,
    )
    return None if rules == Retention() else rules


def collect(
    session: Session, rules: Retention | None, grace: timedelta | None, compact: bool, dry_run: bool
) -> Collection:
    kept: list[Checkpoint] = []
    removed: list[Checkpoint] = []
    reasons: dict[str, str] = {}

    def note(summary: CData, because: CData) -> None:
        (kept if because else removed).append(from_summary(summary))
        if because:
            reasons[kept[-1].id] = text(because)

    options = ffi.new("sv_gc_options *", {"no_compaction": not compact, "dry_run": dry_run})
    options.rules = _rules = _to_c(rules)
    options.grace_ms = 0 if grace is None else _milliseconds(grace, "grace") or -1
    callbacks, result = Callbacks(session.callbacks), ffi.new("sv_gc_result *")
    callbacks.bind(options, on_checkpoint=note)
    session.call(lib.sv_gc, options, result)
    return Collection(
        kept=kept,
        removed=removed,
        kept_because=reasons,
        leftover_files=result.leftover_count,
        compacted_packs=result.compacted_count,
        freed_bytes=result.freed_bytes,
        postponed=result.postponed,
    )


def copy(
    session: Session, location: str | os.PathLike[str], ref: Ref | None, dry_run: bool
) -> Copy:
    options, result = (
        ffi.new("sv_copy_options *", {"dry_run": dry_run}),
        ffi.new("sv_copy_result *"),
    )
    options.ref = _ref = ffi.NULL if ref is None else ffi.from_buffer(encode_ref(ref))
    destination = Session(location, None)
    try:
        session.call(lib.sv_copy, destination.handle, options, result)
    finally:
        destination.close()
    return Copy(result.copied_count, result.present_count, result.moved_bytes, result.is_latest)

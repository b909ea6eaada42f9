"""Rewinds, resets, tags and differences. They are methods of Store, and one rank calls them."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, TypeAlias, TypedDict, Unpack

from ._contents import decode_value
from ._dtypes import ROLE_CODES
from ._native import CData, c_text, ffi, lib, text
from ._session import Ref, Session, encode_ref
from .checkpoint import Checkpoint, from_summary
from .directives import Directives
from .errors import InvalidError

Names: TypeAlias = str | Iterable[str]
Steps: TypeAlias = range | tuple[int, int]


class Amendment(TypedDict, total=False):
    """How a rewind or reset changes the directives."""

    skip_steps: Steps | Iterable[Steps]  # (first, last) includes both ends
    seed: int
    lr_scale: float
    hold: int
    warmup: int
    overrides: Mapping[str, object]  # None removes one
    clear: bool
    reason: str


@dataclass(frozen=True)
class Move:
    """What a rewind or reset did, or would do. `changes` maps names to what was done to them."""

    before: Checkpoint
    latest: Checkpoint
    directives: Directives
    changes: dict[str, str]


@dataclass(frozen=True)
class TensorChange:
    """`kind` is changed, added, removed or reshaped. `rank` is None unless it is per-rank."""

    name: str
    rank: int | None
    kind: str
    relative_change: float
    max_change: float
    changed_count: int
    norm_before: float | None
    norm_after: float | None


@dataclass(frozen=True)
class Differences:
    """`tensors` has the largest relative change first. `values` maps names to (before, after)."""

    tensors: list[TensorChange]
    same_tensor_count: int
    values: dict[str, tuple[Any, Any]]


class Recovery:
    @property
    def _session(self) -> Session:
        raise NotImplementedError

    @property
    def directives(self) -> Directives:
        """What the last resume found that rewinds and resets ask of this job."""
        return self._session.directives

    def read_directives(self) -> Directives:
        """Those in force for `latest`, for a job that loads without `resume`, as through DCP."""
        out = ffi.new("sv_directives **")
        self._session.call(lib.sv_directives_read, out)
        with ffi.gc(out[0], lib.sv_directives_free):
            return Directives(out[0])

    def rewind(
        self,
        ref: Ref | None = None,
        *,
        undo: bool = False,
        allow_nonfinite: bool = False,
        dry_run: bool = False,
        **amendment: Unpack[Amendment],
    ) -> Move:
        """Moves `latest` to `ref` or, with `undo`, takes back the last rewind or reset. Every job
        that is running, this one included, must then resume before it can save."""
        memory = _Memory()
        options = {
            "ref": memory.ref(ref),
            "undo": undo,
            "allow_nonfinite": allow_nonfinite,
            "dry_run": dry_run,
            "amendment": memory.amendment(amendment),
        }
        return self._move(lib.sv_rewind, memory.new("sv_rewind_options *", options))

    def reset(
        self,
        ref: Ref = "latest",
        *,
        only: Names | None = None,
        optimizer: bool = False,
        zero: Names = (),
        source: Ref | None = None,
        roles: Names = (),
        equalize: bool = False,
        reinit: str | None = None,
        reinit_seed: int = 0,
        masters: bool = False,
        weights: bool = False,
        loss_scale: float | None = None,
        schedule: bool = False,
        rng: bool = False,
        untied: bool = False,
        dry_run: bool = False,
        **amendment: Unpack[Amendment],
    ) -> Move:
        """Commits a changed copy of `ref`, which becomes `latest`, and fences jobs as `rewind`
        does. The options are those of `stepvault reset`; `source` is its --from."""
        memory = _Memory()
        options = memory.only(only) | {
            "ref": memory.ref(ref),
            "from": memory.ref(source),
            "from_roles": _role_set(roles),
            "equalize": equalize,
            "reinit": memory.text(reinit),
            "reinit_seed": reinit_seed,
            "rebuild_masters": masters,
            "rebuild_weights": weights,
            "zero_roles": _role_set(zero) | (lib.SV_ROLES_MOMENTS if optimizer else 0),
            "loss_scale": _positive(loss_scale, "loss_scale"),
            "schedule": schedule,
            "rng": rng,
            "untied": untied,
            "dry_run": dry_run,
            "amendment": memory.amendment(amendment),
        }
        return self._move(lib.sv_reset, memory.new("sv_reset_options *", options))

    def tag(self, name: str, ref: Ref = "latest", *, force: bool = False) -> None:
        """Names a checkpoint, which protects it from retention. `force` moves an existing tag."""
        memory = _Memory()
        options = {"name": memory.text(name), "ref": memory.ref(ref), "replace": force}
        self._session.call(lib.sv_tag, memory.new("sv_tag_options *", options), ffi.NULL)

    def untag(self, name: str) -> None:
        memory = _Memory()
        options = {"name": memory.text(name), "remove": True}
        self._session.call(lib.sv_tag, memory.new("sv_tag_options *", options), ffi.NULL)

    def tags(self) -> dict[str, str]:
        """The id of each tag's checkpoint."""
        out, count = ffi.new("sv_tag_info **"), ffi.new("size_t *")
        self._session.call(lib.sv_tags_list, out, count)
        with ffi.gc(out[0], lib.sv_tags_free):
            return {text(out[0][i].name): text(out[0][i].id) for i in range(count[0])}

    def diff(
        self, before: Ref, after: Ref = "latest", *, only: Names | None = None, quick: bool = False
    ) -> Differences:
        """What changed. With `quick` it reads no tensor, and compares the recorded norms."""
        memory, session, out = _Memory(), self._session, ffi.new("sv_differences **")
        options = memory.new("sv_diff_options *", memory.only(only) | {"quick": quick})
        with session.open(before) as old, session.open(after) as new:
            session.callbacks.check(lib.sv_diff(old.handle, new.handle, options, out))
            with ffi.gc(out[0], lib.sv_differences_free):
                return _differences(out[0])

    def _directed(self, resumed: Checkpoint, state: Any) -> Checkpoint:
        directives, signals = self.directives, self._session.signals
        if directives.must_reseed and not directives.reseed(state):
            signals.warn(
                f"the job is to be seeded with {directives.seed}, but its state has no generator. "
                "Add stepvault.GlobalRNG() to it, or use store.directives.seed."
            )
            signals.issue_warnings()
        return replace(resumed, directives=directives)

    def _recall_directives(self, step: object) -> None:
        """A job that has trained on without looking at its directives must hear of it."""
        directives = self.directives
        if step != directives.step and (helpers := directives._take_unheeded()):
            self._session.signals.warn(
                "a rewind or reset left directives that this job does NOT obey. "
                f"Call {' and '.join(f'store.directives.{helper}' for helper in helpers)}."
            )

    def _move(self, function: Any, options: CData) -> Move:
        out = ffi.new("sv_move **")
        try:
            self._session.call(function, options, out)
            move = out[0]
            changes = (move.changes[i] for i in range(move.change_count))
            return Move(
                before=from_summary(getattr(move, "from")),
                latest=from_summary(move.to),
                directives=Directives(move.directives),
                changes={text(change.name): text(change.action) for change in changes},
            )
        finally:
            lib.sv_move_free(out[0])


class _Memory:
    """Keeps alive what a struct of options points to."""

    def __init__(self) -> None:
        self._alive: list[CData] = []

    def new(self, ctype: str, contents: object) -> CData:
        try:
            self._alive.append(ffi.new(ctype, contents))
        except (TypeError, OverflowError) as cause:
            raise InvalidError(f"an option has the wrong type or size: {cause}") from None
        return self._alive[-1]

    def text(self, value: object) -> CData:
        return ffi.NULL if value is None else self.new("char[]", c_text(str(value), "the text"))

    def ref(self, ref: Ref | None) -> CData:
        return ffi.NULL if ref is None else self.new("char[]", encode_ref(ref))

    def only(self, globs: Names | None) -> dict[str, Any]:
        listed = _listed(() if globs is None else globs)
        if globs is not None and not listed:
            raise InvalidError("`only` is empty, so it chooses nothing")
        pointers = self.new("char *[]", [self.text(glob) for glob in listed])
        return {"only": pointers, "only_count": len(listed)}

    def amendment(self, given: Amendment) -> dict[str, Any]:
        if unknown := given.keys() - Amendment.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        skips = _intervals(given.get("skip_steps", ()))
        overrides = [tuple(map(self.text, pair)) for pair in given.get("overrides", {}).items()]
        return {
            "clear": given.get("clear", False),
            "skip_steps": self.new("sv_interval[]", skips),
            "skip_count": len(skips),
            "has_seed": given.get("seed") is not None,
            "seed": given.get("seed") or 0,
            "lr_scale": _positive(given.get("lr_scale"), "lr_scale"),
            "hold_steps": given.get("hold", 0),
            "warmup_steps": given.get("warmup", 0),
            "overrides": self.new("sv_override[]", overrides),
            "override_count": len(overrides),
            "reason": self.text(given.get("reason")),
        }


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _role_set(roles: Names) -> int:
    names = set(_listed(roles))
    if unknown := names - ROLE_CODES.keys():
        raise InvalidError(f"unknown role {min(unknown)!r}; the roles are {', '.join(ROLE_CODES)}")
    return sum(1 << ROLE_CODES[name] for name in names)


def _positive(number: float | None, name: str) -> float:
    if number is not None and not number > 0:
        raise InvalidError(f"{name} is {number}, and must be above 0")
    return number or 0


def _intervals(steps: Any) -> list[tuple[int, int]]:
    def interval(one: Any) -> tuple[int, int]:
        is_range = isinstance(one, range) and one.step == 1
        first, last = (one.start, one.stop - 1) if is_range else one
        return operator.index(first), operator.index(last)

    try:
        listed = [steps] if isinstance(steps, range) else list(steps)
        is_one = isinstance(steps, tuple) and steps and hasattr(steps[0], "__index__")
        return [interval(one) for one in ([steps] if is_one else listed)]
    except (TypeError, ValueError):
        raise InvalidError(
            f"skip_steps takes (first, last), a range, or a list of those, not {steps!r}"
        ) from None


def _differences(found: CData) -> Differences:
    def norm(info: CData) -> float | None:
        return sqrt(info.health.sum_of_squares) if info else None

    def change(one: CData) -> TensorChange:
        info = one.after or one.before
        return TensorChange(
            name=text(info.tensor.name),
            rank=info.rank if info.tensor.per_rank else None,
            kind=("changed", "added", "removed", "reshaped")[one.kind],
            relative_change=one.relative_change,
            max_change=one.max_change,
            changed_count=one.changed_count,
            norm_before=norm(one.before),
            norm_after=norm(one.after),
        )

    def content(value: CData) -> Any:
        return decode_value(value) if value else None

    values = (found.values[i] for i in range(found.value_count))
    return Differences(
        tensors=[change(found.tensors[i]) for i in range(found.tensor_count)],
        same_tensor_count=found.same_tensor_count,
        values={
            text((one.after or one.before).name): (content(one.before), content(one.after))
            for one in values
        },
    )

"""Verifying, auditing, repairing and protecting. They are methods of Store; one rank calls them."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ._locations import encode_path
from ._native import Callbacks, CData, c_text, check, ffi, lib, new_handle, text
from ._session import Ref, Session, encode_ref
from .errors import CorruptionError, InvalidError

Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Damage:
    """`checkpoint` and `step` are None for the log, and `tensor` and `region` for a whole file.
    `recoverable` means that a copy or parity stands in, so loads still work."""

    checkpoint: str | None
    step: int | None
    tensor: str | None
    region: str | None
    file: str
    cause: str
    recoverable: bool


@dataclass(frozen=True)
class Finding:
    """`kind` is chain, signature, summary, drift, nonfinite, master or moment."""

    kind: str
    is_problem: bool
    checkpoint: str | None
    step: int | None
    name: str | None
    message: str


@dataclass
class Report:
    """True if all is well. `findings` come from an audit, and `mended`, which maps files to what
    was done, from a repair. `head` is the hash of the last log entry."""

    damage: list[Damage] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    mended: dict[str, str] = field(default_factory=dict)
    checkpoint_count: int = 0
    read_bytes: int = 0
    newest_intact: str | None = None
    newest_intact_step: int | None = None
    head: str | None = None

    @property
    def ok(self) -> bool:
        return not self.damage and not any(finding.is_problem for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class Protection:
    """`parity` is such as "8+2". `signer` is the public key that must sign the log, in hex."""

    parity: str | None
    signer: str | None


class Integrity:
    @property
    def _session(self) -> Session:
        raise NotImplementedError

    def verify(
        self,
        ref: Ref | None = None,
        *,
        metadata_only: bool = False,
        sample: float = 1.0,
        check: bool = True,
    ) -> Report:
        """Reads and checks every checkpoint, or `ref`; with `sample`, that share of the chunks.
        Raises CorruptionError on damage, unless `check` is false."""
        run, options = _Run(self._session), ffi.new("sv_verify_options *")
        run.prepare(options, ref, metadata_only, sample)
        result = ffi.new("sv_verify_result *")
        return run.finish(lib.sv_verify, options, result, result, check)

    def audit(
        self,
        ref: Ref | None = None,
        *,
        public_key: Path | None = None,
        expect_head: str | None = None,
        metadata_only: bool = False,
        sample: float = 1.0,
        check: bool = True,
    ) -> Report:
        """Like `verify`, and checks the log's chain, its signatures and numerical health."""
        run, options = _Run(self._session), ffi.new("sv_audit_options *")
        run.prepare(ffi.addressof(options, "verify"), ref, metadata_only, sample)
        if public_key is not None:
            options.public_key = run.keep(encode_path(public_key))
        if expect_head is not None:
            options.expect_head = run.keep(c_text(expect_head, "the head"))
        run.callbacks.bind(options, on_finding=run.add_finding)
        result = ffi.new("sv_audit_result *")
        return run.finish(lib.sv_audit, options, result, result.verify, check)

    def repair(
        self,
        source: Path | None = None,
        *,
        accept_lost_entries: bool = False,
        dry_run: bool = False,
        check: bool = True,
    ) -> Report:
        """Mends the store from its twins and parity, and from the store at `source`. Raises
        CorruptionError if damage remains, unless `check` is false."""
        run, options = _Run(self._session), ffi.new("sv_repair_options *")
        options.accept_lost_entries, options.dry_run = accept_lost_entries, dry_run
        run.callbacks.bind(options, on_mended=run.add_mended, on_damage=run.add_damage)
        result = ffi.new("sv_repair_result *")
        with ExitStack() as stack:
            if source is not None:
                other = _open(source)
                stack.callback(lib.sv_store_close, other)
                setattr(options, "from", other)
            return run.finish(lib.sv_repair, options, result, result.verify, check)

    def protect(self, *, parity: str | None = None, signing: bool | None = None) -> Protection:
        """Changes the settings that are given, and returns those in force. `parity` is such as
        "8+2", or "off". With `signing`, every change needs this store's `signing_key`."""
        wanted, now = ffi.new("sv_parity *"), ffi.new("sv_protection *")
        if parity is not None:
            check(lib.sv_parity_parse(c_text(str(parity), "the parity"), wanted))
        if signing is not None:
            self._session.call(lib.sv_signing_set, signing)
        if parity is not None:
            self._session.call(lib.sv_parity_set, wanted[0])
        self._session.call(lib.sv_protection_get, now)
        in_force = f"{now.parity.data}+{now.parity.spare}" if now.parity.spare else None
        return Protection(in_force, text(now.signer) or None)


class _Run:
    """One call, what its options point to, and its report."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._kept: list[CData] = []
        self._report = Report()
        self.callbacks = Callbacks(session.callbacks)

    def keep(self, value: bytes) -> CData:
        self._kept.append(ffi.new("char[]", value))
        return self._kept[-1]

    def prepare(self, options: CData, ref: Ref | None, metadata_only: bool, sample: float) -> None:
        if not 0 < sample <= 1:
            raise InvalidError(f"sample={sample} must be a share above 0 and up to 1")
        options.metadata_only, options.sample = metadata_only, sample
        if ref is not None:
            options.ref = self.keep(encode_ref(ref))
        self.callbacks.bind(options, on_damage=self.add_damage)

    def add_damage(self, it: CData) -> None:
        checkpoint, step = _which(it)
        place = _optional(it.tensor), _optional(it.region), text(it.file)
        self._report.damage.append(Damage(checkpoint, step, *place, text(it.cause), it.recoverable))

    def add_finding(self, it: CData) -> None:
        self._report.findings.append(
            Finding(text(it.kind), it.is_problem, *_which(it), _optional(it.name), text(it.message))
        )

    def add_mended(self, file: CData, how: CData) -> None:
        self._report.mended[text(file)] = text(how)

    def finish(
        self, function: Callable[..., int], options: Any, result: Any, verified: Any, strict: bool
    ) -> Report:
        report = self._report
        try:
            self._session.call(function, options, result)
        except CorruptionError as error:
            if report.ok:
                raise
            if strict:
                causes = [it.cause for it in report.damage]
                causes += [
                    f"{it.name or 'the log'}: {it.message}"
                    for it in report.findings
                    if it.is_problem
                ]
                raise CorruptionError(
                    f"{error}. The first: {causes[0]!r}. With check=False the call returns them all"
                ) from None
        report.checkpoint_count, report.read_bytes = verified.checkpoint_count, verified.read_bytes
        report.head = text(verified.head) or None
        if text(verified.newest_intact):
            report.newest_intact = text(verified.newest_intact)
            report.newest_intact_step = verified.newest_intact_step
        return report


def _optional(pointer: CData) -> str | None:
    return text(pointer) if pointer else None


def _which(it: CData) -> tuple[str | None, int | None]:
    return (text(it.checkpoint), it.step) if it.checkpoint else (None, None)


def _open(location: Path) -> CData:
    options = ffi.new("sv_options *", {"must_exist": True})
    return new_handle("sv_store", lib.sv_store_open, encode_path(location), options)

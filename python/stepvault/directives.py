"""What rewinds and resets ask of a resumed job, and helpers that obey them.

    store.resume(state)
    directives = store.directives
    directives.apply(optimizer)
    for step in range(directives.step + 1, steps + 1):
        loss(model, data[directives.batch(step)]).backward()
        with directives.scaled_lr(optimizer, step):
            optimizer.step()

Step N is the update that leads to the checkpoint of step N.
"""

import ast
import contextlib
import hashlib
import random
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch.optim import Optimizer

from ._native import CData, ffi, lib, text
from .errors import InvalidError
from .wrappers import GlobalRNG, Tagged

T = TypeVar("T")
# The helpers that obey each kind of directive.
_SKIPS, _RATE, _OVERRIDES = "batch(step)", "scaled_lr(optimizer, step)", "apply(optimizer)"
_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)


class Directives:
    """`step` is that of the checkpoint that they were read for."""

    def __init__(self, c: CData | None = None) -> None:
        """Copies an sv_directives. Without one, nothing is asked."""
        c = c or ffi.new("sv_directives *", {"lr_scale": 1})
        self.step: int = c.step
        self.seed: int | None = c.seed if c.has_seed else None
        self.reason = text(c.reason) if c.reason else ""
        self.must_reseed = bool(c.reseed)
        self._overrides = {
            text(c.overrides[i].name): text(c.overrides[i].value) for i in range(c.override_count)
        }
        self._skips = [(c.skips[i].first, c.skips[i].last) for i in range(c.skip_count)]
        numbers = ("step", "batch", "lr_scale", "warmup_start", "hold_steps", "warmup_steps")
        self._numbers = {name: getattr(c, name) for name in numbers}
        self._bind()
        warming = c.step - c.warmup_start < c.hold_steps + c.warmup_steps
        asked = {
            _SKIPS: self._skips or c.batch != c.step,
            _RATE: c.lr_scale != 1 or warming,
            _OVERRIDES: self._overrides,
        }
        self._unheeded = {helper for helper, is_asked in asked.items() if is_asked}

    def _bind(self) -> None:
        self._c_skips = ffi.new("sv_interval[]", self._skips)
        fields = {"skips": self._c_skips, "skip_count": len(self._skips)}
        self._c = ffi.new("sv_directives *", self._numbers | fields)

    def __getstate__(self) -> dict[str, Any]:
        """So that a dataset can take them to its worker processes."""
        return {key: value for key, value in vars(self).items() if not key.startswith("_c")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind()

    def __repr__(self) -> str:
        numbers = ", ".join(f"{name}={value}" for name, value in self._numbers.items())
        return (
            f"Directives({numbers}, skips={self._skips}, seed={self.seed}, "
            f"overrides={self._overrides}, reason={self.reason!r})"
        )

    @property
    def skips(self) -> list[tuple[int, int]]:
        """Ranges of batches, with both ends included."""
        self._unheeded.discard(_SKIPS)
        return list(self._skips)

    @property
    def lr_scale(self) -> float:
        self._unheeded.discard(_RATE)
        return float(self._c.lr_scale)

    @property
    def overrides(self) -> dict[str, str]:
        self._unheeded.discard(_OVERRIDES)
        return dict(self._overrides)

    def batch(self, step: int) -> int:
        """The number of the batch that `step` trains on: `step` itself until some are skipped."""
        self._unheeded.discard(_SKIPS)
        return int(lib.sv_directives_batch(self._c, step))

    def take(self, batches: Iterator[T], step: int) -> T:
        """next(batches), after discarding what is skipped. For a loader that saves its position."""
        for _ in range(self.batch(step) - self.batch(step - 1) - 1):
            next(batches)
        return next(batches)

    def lr_factor(self, step: int) -> float:
        """What to multiply the schedule's learning rate by: the scale, and any warm-up."""
        self._unheeded.discard(_RATE)
        return float(lib.sv_directives_lr_factor(self._c, step))

    @contextlib.contextmanager
    def scaled_lr(self, optimizer: Optimizer, step: int) -> Iterator[None]:
        """Goes around optimizer.step(), so that no scheduler or checkpoint sees the scaled rate."""
        factor = self.lr_factor(step)
        groups = [] if factor == 1 else optimizer.param_groups
        rates = [g["lr"].clone() if torch.is_tensor(g["lr"]) else g["lr"] for g in groups]
        try:
            for group, rate in zip(groups, rates, strict=True):
                _set(group, "lr", rate * factor)
            yield
        finally:
            for group, rate in zip(groups, rates, strict=True):
                _set(group, "lr", rate)

    def apply(self, optimizer: Optimizer) -> dict[str, str]:
        """Sets the overrides that name a setting of the optimizer, or beta1 or beta2, in every
        group. They win over the code and the checkpoint. Returns the others."""
        others = {}
        for name, value in self.overrides.items():
            key = "betas" if name in ("beta1", "beta2") else name.replace("-", "_")
            groups = [group for group in optimizer.param_groups if key in group and key != "params"]
            for group in groups:
                _set(group, key, _overridden(group, key, name, value))
            if not groups:
                others[name] = value
        return others

    def reseed(self, state: Any) -> int:
        """If `must_reseed`, seeds the generators in `state`, and returns their number. Resuming
        does this for its own state. Generators that were equal, as across ranks, stay equal."""
        if not self.must_reseed or self.seed is None:
            return 0
        generators = {id(generator): generator for generator in _generators_in(state)}
        for generator in generators.values():
            _reseed(generator, self.seed)
        return len(generators)

    def _take_unheeded(self) -> list[str]:
        helpers, self._unheeded = sorted(self._unheeded), set()
        return helpers


def _set(group: dict[str, Any], key: str, value: Any) -> None:
    if isinstance(group[key], torch.Tensor):
        group[key].detach().copy_(torch.as_tensor(value, dtype=group[key].dtype))
    else:
        group[key] = value


def _overridden(group: dict[str, Any], key: str, name: str, value: str) -> Any:
    if key == "lr" and "initial_lr" in group:
        raise InvalidError("a scheduler would overwrite the override of lr. Use --lr-scale.")
    try:
        new = ast.literal_eval({"true": "True", "false": "False"}.get(value.lower(), value))
    except (ValueError, SyntaxError):
        new = value
    if name in ("beta1", "beta2"):
        new = (new, group[key][1]) if name == "beta1" else (group[key][0], new)
    if not _fits(group[key], new):
        raise InvalidError(
            f"the override {name}={value} cannot replace {group[key]!r}. "
            f"Set it again, or drop it: stepvault rewind STORE latest --unset {name}"
        )
    return tuple(new) if isinstance(new, list) else new


def _fits(old: Any, new: Any) -> bool:
    if isinstance(old, tuple | list):
        return isinstance(new, tuple | list) and len(new) == len(old) and all(map(_fits, old, new))
    if isinstance(old, int | float | torch.Tensor):
        return isinstance(new, int | float | torch.Tensor)
    return True


def _generators_in(item: Any) -> Iterator[Any]:
    if isinstance(item, GlobalRNG):
        yield from (torch.default_generator, random, np.random)
        if torch.cuda.is_initialized():
            yield torch.cuda.default_generators[torch.cuda.current_device()]
    elif isinstance(item, _GENERATORS):
        yield item
    elif isinstance(item, Tagged):
        yield from _generators_in(item.value)
    elif isinstance(item, dict | list | tuple):
        for child in item.values() if isinstance(item, dict) else item:
            yield from _generators_in(child)


def _reseed(generator: Any, seed: int) -> None:
    def mixed(draw: float) -> int:
        return int.from_bytes(hashlib.sha256(f"{seed} {draw!r}".encode()).digest()[:4], "little")

    if isinstance(generator, torch.Generator):
        draw = torch.randint(2**62, (), generator=generator, device=generator.device)
        generator.manual_seed(mixed(draw.item()))
    elif isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        bits.state = type(bits)(mixed(generator.random())).state
    else:
        generator.seed(mixed(generator.random()))

"""What a load will do, and what stands in its way. Making a plan changes nothing."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from ._contents import dtype_of, shape_of
from ._dtensor import local_of
from ._dtypes import Label
from ._modules import identity
from ._native import CData
from ._state import ORDINARY, State
from ._stored import Stored
from ._tree import TREE
from ._weights import Weights
from .errors import MismatchError

# Tied tensors up to this size are compared in full, and larger ones by their recorded health.
_COMPARED_BYTES = 1 << 20


class Plan:
    def __init__(
        self,
        stored: Stored,
        state: State,
        ranks: int,
        partial: bool,
        kept_hyperparameters: Collection[str],
        warn: Callable[[str], None],
    ) -> None:
        self.stored, self.state, self.ranks, self.partial = stored, state, ranks, partial
        self.kept_hyperparameters = kept_hyperparameters
        self.warn = warn
        self.checkpoint = stored.contents.summary
        self.targets: dict[str, Tensor] = {}
        self.labels: dict[str, Label] = {}  # of the targets that are per-rank
        self.module_names: list[str] = []
        self.optimizers: list[Callable[[Weights], None]] = []
        self.actions: list[Callable[[], object]] = []
        # Generators come last, because other objects may draw from them as they load.
        self.last_actions: list[Callable[[], object]] = []
        self.problems: list[str] = []
        self._refused: list[str] = []

    def missing(self, name: str) -> None:
        self.problems.append(f"missing from the checkpoint: {name!r}")

    def extra(self, name: str) -> None:
        if name in self.stored.per_rank:
            self._refused.append(name)
        self.problems.append(f"not in the state: {name!r}")

    def resized(self, name: str) -> None:
        self._refused.append(name)
        self.problems.append(
            f"{name!r} is per-rank state of {self.checkpoint.ranks} ranks, and this "
            f"job has {self.ranks}. Run on as many ranks as before; or leave it out of the state "
            f"and pass partial=True, and then set it anew or divide up what "
            f"store.read(path={name!r}) gives for each old rank"
        )

    def follow(self, name: str, parameter: Tensor | str | None) -> None:
        """The entry `name` is split over ranks like `parameter`."""
        follow = self.state.splits.follow
        if isinstance(parameter, Tensor):
            self.optimizers.insert(0, lambda weights: follow(name, weights.name_of(parameter)))
        else:
            follow(name, parameter)

    def compare(self, name: str, shape: tuple[int, ...], dtype: torch.dtype, wanted: Any) -> bool:
        """Whether the tensor `wanted` has this stored shape and type. If not, that is a problem."""
        held = self.state.splits.local_shape(name, shape)
        fits = bool(wanted.shape == held and wanted.dtype == dtype)
        if not fits:
            self.problems.append(
                f"{name!r} is {dtype} {list(shape)} in the checkpoint, "
                f"and {wanted.dtype} {list(wanted.shape)} in the state"
            )
        return fits

    def complete(self) -> None:
        """Adds the targets to the state, or raises with every problem."""
        if self.optimizers:
            weights = Weights(self.targets, self.module_names)
            for plan_optimizer in self.optimizers:
                plan_optimizer(weights)
        self._settle_ties()
        if self.problems:
            raise self._mismatch()
        add, labels = self.state.add, self.labels
        for name, tensor in self.targets.items():
            if name in labels:
                add(name, tensor, labels[name])
            else:
                add(name, tensor)

    def apply(self) -> None:
        for action in (*self.actions, *self.last_actions):
            action()

    def explain(self, stored: Stored, error: MismatchError) -> MismatchError:
        """The library lists only the first few tensors that do not fit. This lists them all."""
        self.stored = stored
        whole = self._mismatch()
        if self.problems and self.ranks == 1:
            return whole
        # Only the library knows about the other ranks.
        return MismatchError(f"{error}\nOn this rank, {whole}") if self.problems else error

    def _mismatch(self) -> MismatchError:
        for name, tensor in self.targets.items():
            if info := self.stored.contents.find(name):
                self.compare(name, shape_of(info), dtype_of(info), tensor)
            elif not (self.state.splits.of(name) and self.stored.under(name)):  # a flat buffer
                self.missing(name)
        if not self.partial and self.ranks == 1:
            asked = {*self.targets, *self.state.names, *self._refused}
            roots = (*self._refused, *self.state.splits.locals)
            asked.update(name for root in roots for name in self.stored.under(root))
            for name in self.stored.tensor_names():
                if name not in asked and not name.endswith(TREE):
                    self.extra(name)
        lines = "".join(f"\n  {problem}" for problem in self.problems)
        if "\n  not in the state" in lines:
            lines += "\nTo load only a part of a checkpoint, pass partial=True."
        step = self.checkpoint.step
        return MismatchError(f"step {step} does not fit the state, so nothing was changed:{lines}")

    def _settle_ties(self) -> None:
        """Names that share memory need only one of them stored, as in Hugging Face files. If more
        are, they must agree, or the tensor would end as a mixture."""
        addresses = [_address(tensor) for tensor in self.targets.values()]
        if len(set(addresses)) == len(addresses):
            return
        ties = defaultdict(list)
        for name, tensor in self.targets.items():
            ties[identity(tensor)].append(name)
        for names in (names for names in ties.values() if len(names) > 1):
            found = {name: info for name in names if (info := self.stored.contents.find(name))}
            if not found:
                continue
            first, *others = found
            for name in set(names) - set(found):
                del self.targets[name]
            for other in others:
                if not self._same(found[first], found[other]):
                    self.problems.append(
                        f"{first!r} and {other!r} are one tensor in the state, "
                        "but differ in the checkpoint"
                    )

    def _same(self, one: CData, other: CData) -> bool:
        dtype = dtype_of(one)
        if one.logical_bytes > _COMPARED_BYTES and (dtype.is_floating_point or dtype.is_complex):
            a, b = one.health, other.health
            return a.max_magnitude == b.max_magnitude and math.isclose(
                a.sum_of_squares, b.sum_of_squares, rel_tol=1e-5
            )
        read = self.stored.contents.read_tensor
        return torch.equal(*(read(info).flatten().view(torch.uint8) for info in (one, other)))


def _address(tensor: Tensor) -> int:
    local = tensor if type(tensor) in ORDINARY else local_of(tensor)
    usual = type(local) in ORDINARY and local.layout is torch.strided
    return (usual and local.data_ptr()) or id(tensor)

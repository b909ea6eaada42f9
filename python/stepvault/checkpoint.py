"""What the history says of one checkpoint."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from ._native import CData, text
from .directives import Directives


@dataclass(frozen=True)
class Checkpoint:
    """It can stand wherever a `ref` is asked for."""

    id: str
    step: int
    parent: str | None
    time: datetime
    ranks: int
    logical_bytes: int
    stored_bytes: int
    metrics: dict[str, float]
    # Only from a resume.
    directives: Directives | None = field(default=None, compare=False, repr=False)


def from_summary(summary: CData) -> Checkpoint:
    metrics = [summary.metrics[i] for i in range(summary.metric_count)]
    return Checkpoint(
        id=text(summary.id),
        step=summary.step,
        parent=text(summary.parent) or None,
        time=datetime.fromtimestamp(summary.time_ms / 1000, UTC),
        ranks=summary.ranks,
        logical_bytes=summary.logical_bytes,
        stored_bytes=summary.stored_bytes,
        metrics={text(metric.name): metric.value for metric in metrics},
    )

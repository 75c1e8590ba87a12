"""The chip is estimated to take longer over a step, and no other rule knows why."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.policy import Tolerance
from torchgate.rules.figure import Change, Figure
from torchgate.rules.rule import Evidence, FigureRule, Kind, moved_parts


class StepTime(FigureRule):
    id = "step-time"
    advice = (
        "Look at these lines for a higher precision, 64-bit integers, a shape that pads badly, or "
        "a barrier that splits a fusion."
    )
    figures = (
        Figure(
            "device_time",
            "estimated device time",
            "seconds",
            "step",
            Tolerance(0.02, 50e-6),
            incidental=True,
        ),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    names_cause = False

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return moved_parts("By what bounds it", change.figure, evidence)

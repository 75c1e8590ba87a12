"""The step does more arithmetic in matmuls and convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.policy import Tolerance
from torchgate.rules import op_changes
from torchgate.rules.figure import Change, Figure
from torchgate.rules.rule import (
    Evidence,
    FigureRule,
    Kind,
)


class Flops(FigureRule):
    id = "flops"
    advice = "Look for repeated work, larger operands or a costlier order of matmuls."
    figures = (
        Figure(
            "flops", "matmul and convolution FLOPs", "flops", "step", Tolerance(0.05), apart_above=0
        ),
    )
    kind = Kind.WORK
    explains = frozenset({Kind.SIZE})
    names_cause = False

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

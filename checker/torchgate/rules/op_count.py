"""The host dispatches many more ops.

On the tolerance of `traced_ops`, `dispatched_ops`: Refactors add views and casts. A Python loop
multiplies.
"""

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


class OpCount(FigureRule):
    id = "op-count"
    advice = "Each op costs host time on every step. Batch the ops that repeat, or compile them."
    figures = tuple(
        Figure(
            f"{how}_ops",
            f"{how} ops",
            "count",
            "step",
            Tolerance(0.25, 12),
            sites=("ops",),
            related="loop",
        )
        for how in ("traced", "dispatched")
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    names_cause = False

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

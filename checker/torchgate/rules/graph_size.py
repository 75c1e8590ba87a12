"""The largest graph has many more ops.

On the tolerance of `largest_graph`: Lowerings of one op differ a lot. Two steps in one graph double
it.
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


class GraphSize(FigureRule):
    id = "graph-size"
    advice = (
        "Large graphs compile slowly and hold more memory. Sync between iterations, or replace "
        "the loop with a batched op."
    )
    figures = (
        Figure(
            "largest_graph",
            "ops in the largest graph",
            scope="step",
            tolerance=Tolerance(0.50, 50),
            headline="the largest graph has more ops",
            sites=("ops",),
            related="loop",
        ),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

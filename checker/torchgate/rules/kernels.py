"""The GPU runs many more kernels.

On the tolerance of `kernels`: As for ops.
"""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.policy import Tolerance
from torchgate.rules import op_changes
from torchgate.rules.figure import Change, Figure
from torchgate.rules.rule import Evidence, FigureRule, Kind


class Kernels(FigureRule):
    id = "kernels"
    advice = (
        "Each kernel is a launch and a pass over memory. Batch those that repeat, or compile them."
    )
    figures = (
        Figure("kernels", "kernels", scope="step", tolerance=Tolerance(0.25, 12), related="loop"),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    names_cause = False

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

"""An optimizer that updated its tensors together now loops over them.

On the tolerance of `optimizer_ops`: A second group, as for weight decay, doubles them. A loop
multiplies them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchgate.model.policy import Tolerance
from torchgate.rules import op_changes
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import Evidence, FigureRule, Kind


class Optimizer(FigureRule):
    id = "optimizer"
    advice = (
        "A fused or foreach optimizer batches the tensors of each parameter group. Keep fused=True "
        "or foreach=True, and put tensors with the same settings in one group."
    )
    figures = (
        Figure(
            "optimizer_ops",
            "optimizer ops",
            scope="step",
            tolerance=Tolerance(1.0, 4),
            headline="the optimizer's update is split into more ops",
        ),
    )
    reads = ("optimizer_tensors",)
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        if sides.before.get("optimizer_tensors") and sides.after.get("optimizer_tensors"):
            yield from sides.beyond_growth_of("optimizer_tensors", super().changes(sides))

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

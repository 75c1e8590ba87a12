"""The step does more arithmetic in matmuls and convolutions.

On the tolerance of `flops`: Respelling a matmul leaves it equal. One repeated layer in a model of
twelve adds 8%.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchgate.model.policy import Tolerance
from torchgate.rules import op_changes
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.notes import NotCounted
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

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        """FLOPs that may only have moved into an op without a formula are no improvement."""
        incomplete = any(note.rule == NotCounted.id for note in sides.result.notes)
        return (each for each in super().changes(sides) if each.worse or not incomplete)

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

"""Inductor calls an op that it cannot fuse.

On the tolerance of `fallback_calls`: A larger model has more of those that it had.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchgate.rules import op_changes
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.fusion import compiles_the_same_code
from torchgate.rules.rule import Evidence, FigureRule, Kind


class InductorFallback(FigureRule):
    id = "inductor-fallback"
    advice = (
        "Inductor has no kernel for this op, so it cannot fuse it with its neighbours. Write it "
        "with plain torch ops, or give a custom op a decomposition."
    )
    figures = (
        Figure(
            "fallback_calls",
            "calls that Inductor cannot fuse",
            scope="step",
            headline="an op falls back inside compiled code: calls that Inductor cannot fuse",
        ),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        if compiles_the_same_code(sides):
            yield from sides.beyond_growth_of("flops", super().changes(sides))

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

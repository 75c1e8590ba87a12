"""More graphs are compiled before the steady steps."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import (
    FigureRule,
    Kind,
)


class Warmup(FigureRule):
    id = "warmup"
    advice = "Start-up compiles more graphs. Steady steps are not affected."
    figures = (Figure("warmup_compiles", "warm-up compiles", scope="run", severity="note"),)
    kind = Kind.SIZE

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        """Report only a rise. Fewer warm-up compiles are not worth an update of the baseline."""
        return (change for change in super().changes(sides) if change.worse)

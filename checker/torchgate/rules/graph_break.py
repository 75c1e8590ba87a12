"""Dynamo leaves a compiled function at more lines."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.model.units import plural
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.rule import (
    SPLIT_EFFECTS,
    FigureRule,
    Kind,
)


class GraphBreak(FigureRule):
    id = "graph-break"
    advice = (
        "Move this call out of the compiled function, or use a form that Dynamo can trace. "
        "fullgraph=True turns a break into an error."
    )
    figures = (Figure("graph_breaks", "graph breaks", scope="run"),)
    explains = SPLIT_EFFECTS | {Kind.UNCOMPILED, Kind.SYNCS}

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        if breaks := result.totals.get("graph_breaks"):
            yield SlowPattern(
                self.figures[0], breaks, f"compiled code has {plural(int(breaks), 'graph break')}"
            )

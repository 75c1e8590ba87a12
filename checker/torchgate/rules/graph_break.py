"""Dynamo leaves a compiled function at more lines."""

from __future__ import annotations

from torchgate.rules.figure import Figure
from torchgate.rules.rule import (
    CUTS,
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
    explains = CUTS | {Kind.UNCOMPILED, Kind.SYNCS}

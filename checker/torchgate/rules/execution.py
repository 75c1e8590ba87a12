"""The step runs as more graphs."""

from __future__ import annotations

from torchgate.rules.figure import Figure
from torchgate.rules.rule import (
    COSTS,
    FigureRule,
    Kind,
)


class Execution(FigureRule):
    id = "execution"
    advice = (
        "The step is cut into more graphs. Look for an extra sync, or a function that is now "
        "compiled in pieces."
    )
    figures = (Figure("executions", "graph executions"),)
    kind = Kind.GRAPHS
    explains = COSTS | {Kind.GRAPHS}

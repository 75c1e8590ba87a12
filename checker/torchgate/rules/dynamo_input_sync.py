"""A compiled function is called while its input is still pending."""

from __future__ import annotations

from torchgate.model.names import DYNAMO_INPUT_SYNC
from torchgate.model.snapshot import Result
from torchgate.rules.figure import Change, Figure
from torchgate.rules.rule import (
    COSTS,
    FigureRule,
    Kind,
)


class DynamoInputSync(FigureRule):
    id = "dynamo-input-sync"
    advice = (
        "An input of the compiled function was still pending, so it ran as a graph of its own. "
        "Move that computation inside the compiled function."
    )
    figures = (Figure(DYNAMO_INPUT_SYNC, DYNAMO_INPUT_SYNC),)
    kind = Kind.GRAPHS
    explains = COSTS | {Kind.GRAPHS, Kind.UNCOMPILED}

    def headline(self, change: Change, result: Result) -> str:
        return f"{change.figure.label} {'rose' if change.worse else 'fell'}"

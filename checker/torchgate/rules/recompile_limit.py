"""Dynamo gave up on a function that it had compiled too often."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.rule import (
    SPLIT_EFFECTS,
    FigureRule,
    Kind,
)


class RecompileLimit(FigureRule):
    id = "recompile-limit"
    advice = (
        "Dynamo now runs this function uncompiled. Stop the value in the failed guard from "
        "changing, or pass it as a tensor."
    )
    figures = (
        Figure(
            "recompile_limit_hits",
            "recompile limit hits",
            scope="run",
            headline="Dynamo reaches its recompile limit",
        ),
    )
    explains = SPLIT_EFFECTS | {Kind.GUARDS, Kind.UNCOMPILED, Kind.SYNCS}
    warns_in_update = True

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        figure = self.figures[0]
        if hits := result.totals.get(figure.name):
            yield SlowPattern(figure, hits, figure.headline)

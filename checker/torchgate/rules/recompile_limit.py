"""Dynamo gave up on a function that it had compiled too often."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.rules.figure import Figure, Flaw
from torchgate.rules.rule import (
    CUTS,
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
    explains = CUTS | {Kind.GUARDS, Kind.UNCOMPILED, Kind.SYNCS}
    flaws_warn = True

    def flaws(self, result: Result, settings: Settings) -> Iterator[Flaw]:
        figure = self.figures[0]
        if hits := result.totals.get(figure.name):
            yield Flaw(figure, hits, figure.headline)

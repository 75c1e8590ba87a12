"""A switch for debugging was left on."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.rule import COSTS, FigureRule, Kind, Reach


class DebugSwitch(FigureRule):
    id = "debug-switch"
    advice = "It slows every step, often several times over. Turn it on only to debug."
    figures = (
        Figure(
            "debug_switches",
            "debugging switches",
            scope="run",
            headline="a debugging switch is on: switches",
        ),
    )
    explains = COSTS | {Kind.SYNCS}
    reach = Reach.ANYWHERE

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        if count := result.cost.get("debug_switches", 0):
            yield SlowPattern(self.figures[0], count, "a debugging switch is on")

"""torch itself warns that the step is slow."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.model.units import amount
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.rule import COSTS, FigureRule


class SlowWarning(FigureRule):
    id = "slow-warning"
    advice = "Do as the warning says. Filtering it out does not make the step faster."
    figures = (Figure("slow_warnings", "performance warnings", scope="step"),)
    explains = COSTS

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        if count := result.cost.get("slow_warnings", 0):
            yield SlowPattern(
                self.figures[0], count, f"performance warnings, {amount(count)} per step"
            )

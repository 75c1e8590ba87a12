"""Each step does more than the one before.

On the tolerance of `call_growth`; `op_growth`, `byte_growth`: Each step adds this much again.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings, Tolerance
from torchgate.model.snapshot import Result
from torchgate.model.units import KIB, Unit, amount
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.rule import COSTS, FigureRule, Kind


def _figure(name: str, what: str, unit: Unit, least: float) -> Figure:
    headline = f"{what} grow with every step: added"
    return Figure(name, f"added {what}", unit, "step", Tolerance(0.25, least), headline=headline)


class Growth(FigureRule):
    id = "growth"
    advice = (
        "The job gets slower for as long as it runs. Register a hook once or remove it again, and "
        "give each list that a step goes through a bound."
    )
    figures = (
        _figure("call_growth", "Python calls", "count", 0.1),
        _figure("op_growth", "ops", "count", 0.1),
        _figure("byte_growth", "operands", "bytes", KIB),
    )
    kind = Kind.SIZE
    explains = COSTS
    warns_in_update = True

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        """Leave out growing operands, which every decoder with a cache has."""
        for figure in self.figures[:2]:
            if (rate := result.cost.get(figure.name, 0)) > figure.tolerance.absolute:
                words = figure.headline.partition(":")[0]
                yield SlowPattern(figure, rate, f"{words}, by {amount(rate)}")

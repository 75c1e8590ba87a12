"""Each step leaves more behind.

On the tolerance of `memory_growth`: A list of detached losses passes. One that keeps their graphs
does not.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings, Tolerance
from torchgate.model.snapshot import Result
from torchgate.model.units import KIB, amount
from torchgate.rules.figure import Change, Figure, SlowPattern
from torchgate.rules.rule import FigureRule, Kind


class Leak(FigureRule):
    id = "leak"
    advice = (
        "Memory grows until the job ends or runs out. Detach what you keep, so that its autograd "
        "graph is freed, and give each list or cache a bound."
    )
    figures = (
        Figure(
            "memory_growth",
            "memory growth",
            "bytes",
            "step",
            Tolerance(0.25, KIB),
            headline="memory grows with every step",
            related="kept",
        ),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    warns_in_update = True

    def headline(self, change: Change, result: Result) -> str:
        return super().headline(change, result) if change.worse else "less memory growth"

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        figure = self.figures[0]
        if (growth := result.cost.get(figure.name, 0)) > figure.tolerance.absolute:
            yield SlowPattern(figure, growth, f"{figure.headline}, by {amount(growth, 'bytes')}")

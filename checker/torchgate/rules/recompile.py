"""XLA or Triton compiles in the steady steps."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.rules.figure import Change, Figure, SlowPattern
from torchgate.rules.rule import (
    COSTS,
    TRANSFERS,
    FigureRule,
    Kind,
    Reach,
)


class Recompile(FigureRule):
    id = "recompile"
    advice = (
        "Keep shapes and control flow the same on every step: pad to a fixed size, and pass "
        "values that change as device tensors."
    )
    figures = (Figure("compiles", "compiles"),)
    kind = Kind.COMPILES
    explains = COSTS | TRANSFERS
    warns_in_update = True
    reach = Reach.ANYWHERE

    def headline(self, change: Change, result: Result) -> str:
        always = change.after >= result.steady.steps > 1 and all(
            result.steady.counts.get("compiles", ())
        )
        return (
            "recompiles on every step"
            if change.worse and always
            else super().headline(change, result)
        )

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        """A rare step, such as one that evaluates, may need a graph of its own."""
        return self.frequent_count(result, 0.25, "recompiles {}")

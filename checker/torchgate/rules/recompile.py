"""XLA compiles in the steady steps."""

from __future__ import annotations

from torchgate.model.snapshot import Result
from torchgate.rules.figure import Change, Figure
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

"""A guard of a compiled function fails in the steady steps."""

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


class DynamoRecompile(FigureRule):
    id = "dynamo-recompile"
    advice = (
        "Keep the value in the failed guard constant, pass it as a tensor, or mark the dimension "
        "with torch._dynamo.mark_dynamic."
    )
    figures = (Figure("dynamo_recompiles", "Dynamo recompiles"),)
    kind = Kind.GUARDS
    explains = CUTS | {Kind.UNCOMPILED, Kind.SYNCS}
    flaws_warn = True

    def flaws(self, result: Result, settings: Settings) -> Iterator[Flaw]:
        return self.habit(result, 0.25, "Dynamo recompiles {}")

"""A guard of a compiled function fails in the steady steps."""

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


class DynamoRecompile(FigureRule):
    id = "dynamo-recompile"
    advice = (
        "Keep the value in the failed guard constant, pass it as a tensor, or mark the dimension "
        "with torch._dynamo.mark_dynamic."
    )
    figures = (Figure("dynamo_recompiles", "Dynamo recompiles"),)
    kind = Kind.GUARDS
    explains = SPLIT_EFFECTS | {Kind.UNCOMPILED, Kind.SYNCS}
    warns_in_update = True

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        return self.frequent_count(result, 0.25, "Dynamo recompiles {}")

"""One of torch_xla's own counters rose, and the policy gates it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from torchgate.model.counts import OP_COUNTERS
from torchgate.model.names import fold, spellings
from torchgate.model.snapshot import Result
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import (
    FigureRule,
)


class Counter(FigureRule):
    id = "counter"
    advice = "The policy gates this counter. Remove the extra calls, or raise its tolerance."

    def __init__(self, judged: Collection[str]) -> None:
        """`judged` are the figures that other rules have."""
        self.judged = judged

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        settings = sides.settings
        if (
            not (settings.tolerances or settings.severities)
            or OP_COUNTERS in sides.result.unmeasured
        ):
            return
        for name in sorted(fold(sides.old.counters | sides.new.counters, sides.renames)):
            known = spellings(name, sides.renames)
            if name not in self.judged and (
                settings.severity(*known) or settings.tolerance(*known)
            ):
                figure = sides.configured(Figure(name, name), self.id, *known)
                yield from sides.growth(figure, sides.before.get(name, 0), sides.after.get(name, 0))

    def headline(self, change: Change, result: Result) -> str:
        return f"{change.figure.label} {'rose' if change.worse else 'fell'}"

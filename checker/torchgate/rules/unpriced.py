"""Work that has no price is new or has changed, so the estimate cannot clear it.

On the tolerance of `unpriced`: Nothing is known of its cost.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from torchgate.model import unpriced
from torchgate.model.fields import Number
from torchgate.model.policy import Settings
from torchgate.model.sizes import MEAN, SIZE
from torchgate.model.snapshot import Result
from torchgate.model.targets import is_virtual_tpu
from torchgate.model.unpriced import UNPRICED
from torchgate.rules.figure import BeforeAfter, Change, Figure, SlowPattern, Weight
from torchgate.rules.rule import FigureRule, Kind
from torchgate.rules.weights import STEP_TIME, negligible

_FIGURE = Figure(UNPRICED, "calls without a price", scope="step")
# Counts for a step are stored with two decimals.
_ROUNDING = 0.02


@dataclass(frozen=True, kw_only=True)
class UnpricedChange(Change):
    kernel: str
    what: str


class Unpriced(FigureRule):
    id = "unpriced"
    advice = "Declare its cost with `kernels:` in the policy, or with torchgate.kernel_cost."
    figures = (_FIGURE,)
    reads = (unpriced.MOST,)
    kind = Kind.WORK
    explains = frozenset({Kind.SIZE})

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        """Shapes that vary from batch to batch are not compared."""
        if not sides.has(UNPRICED):
            return
        varies = all(f"{SIZE}.{MEAN}" in each for each in (sides.before, sides.after))
        earlier = unpriced.calls(sides.before)
        for name, now in unpriced.calls(sides.after).items():
            was = earlier[name]
            by_code = _by_code(was), _by_code(now)
            added = sum((by_code[1] - by_code[0] if varies else now - was).values())
            if added <= _ROUNDING * len(now):
                continue
            what = "has other shapes" if now.total() <= was.total() else "is called more often"
            what = "has other code" if by_code[1].keys() - by_code[0].keys() else what
            figure = replace(sides.configured(_FIGURE, self.id), **_of(name, sides.result))
            totals = round(was.total(), 2), round(now.total(), 2)
            yield UnpricedChange(
                figure, *totals, True, added, 0, kernel=name, what=what if was else "is new"
            )

    def weigh(self, change: Change, size: Number, sides: BeforeAfter) -> Weight:
        assert isinstance(change, UnpricedChange)
        most = sides.after.get(unpriced.most(change.kernel))
        limit = negligible(sides.before.get(STEP_TIME, 0), sides.settings)
        return Weight(is_negligible=most is not None and most < limit)

    def headline(self, change: Change, result: Result) -> str:
        assert isinstance(change, UnpricedChange)
        return f"{change.kernel} has no price, and {change.what}: its calls"

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        limit = negligible(result.cost.get(STEP_TIME, 0), settings)
        for name, calls in unpriced.calls(result.cost).items():
            if result.cost.get(unpriced.most(name), limit) >= limit:
                figure = replace(_FIGURE, **_of(name, result), severity="note")
                message = f"{name} has no price, so the step may take longer than estimated"
                yield SlowPattern(figure, calls.total(), message)


def _by_code(calls: Counter[tuple[str, str]]) -> Counter[str]:
    found: Counter[str] = Counter()
    for (code, _), count in calls.items():
        found[code] += count
    return found


def _of(name: str, result: Result) -> dict[str, Any]:
    advice = (
        "Only its bytes and launches are in the estimate. Declare its cost in the policy, as in "
        f'`kernels: {{"{name}": {{flops: 1e9, time: 20 us}}}}`, or with @torchgate.kernel_cost.'
    )
    if is_virtual_tpu(result.target):
        advice = "Give a Pallas kernel a cost_estimate, and a loop a fixed length."
    return {"name": unpriced.of_lines(name), "advice": advice}

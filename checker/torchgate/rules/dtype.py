"""A larger share of the FLOPs is done in a wider dtype."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchgate.model.baseline import Baseline
from torchgate.model.policy import Tolerance
from torchgate.model.snapshot import Location
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import (
    COSTS,
    TRANSFERS,
    Evidence,
    FigureRule,
    Kind,
    Reach,
)


def _bits(figure: str) -> int:
    digits = re.search(r"\d+", figure)
    return int(digits[0]) if digits else 8


class Dtype(FigureRule):
    id = "dtype"
    advice = (
        "One wide operand promotes everything after it. Cast it to the narrow dtype, and check "
        "what autocast covers and whether the op widens by itself."
    )
    figures = (Figure("wide_flops", "FLOPs in wider dtypes", "flops", "step", Tolerance(0.02)),)
    kind = Kind.DTYPES
    explains = COSTS | TRANSFERS
    reach = Reach.ANYWHERE

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        """The worst of the widths, so that a gain at one cannot hide a loss at another."""
        if found := list(self._by_width(sides)):
            beyond = [change for change in found if change.size > change.tolerated] or found
            yield max(beyond, key=lambda change: (change.worse, change.size))

    def is_stored(self, name: str, baseline: Baseline) -> bool:
        return "flops" in baseline.cost

    def _by_width(self, sides: BeforeAfter) -> Iterator[Change]:
        totals = sides.before.get("flops"), sides.after.get("flops")
        if not totals[0] or not totals[1]:
            return
        figure = sides.configured(self.figures[0], self.id)
        dtypes = {name for name in (*sides.before, *sides.after) if name.startswith("flops.")}
        for width in sorted(set(map(_bits, dtypes)))[1:]:
            wide = tuple(sorted(name for name in dtypes if _bits(name) >= width))
            before, after = (
                sum(side.get(n, 0) for n in wide) for side in (sides.before, sides.after)
            )
            # What exceeds the share that these dtypes had, if their amount moved the same way.
            gain = after - before / totals[0] * totals[1]
            if gain * (after - before) > 0:
                names = " and ".join(name.removeprefix("flops.") for name in wide)
                named = replace(figure, label=f"FLOPs in {names}", sites=wide)
                yield Change(
                    named, before, after, gain > 0, abs(gain), figure.tolerance.allowance(totals[1])
                )

    def first_lines(self, change: Change, evidence: Evidence) -> Sequence[Location]:
        holders = evidence.holders(replace(change.figure, sites=("upcasts",)))
        upcasts = [each for each in holders if each.excess > 0]
        if not upcasts:
            return ()
        site = min(upcasts, key=lambda s: (s.site.depth, not s.site.at.touched, not s.new)).site
        return [replace(site.at, note="widened at"), *filter(None, [site.related.get("wide")])]

"""A larger share of the FLOPs is done in a wider dtype.

On the tolerance of `wide_flops`: A small f32 head is normal. One promoted layer is more.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchgate.model.baseline import Baseline
from torchgate.model.policy import Settings, Tolerance
from torchgate.model.snapshot import Location, Result
from torchgate.rules.figure import BeforeAfter, Change, Figure, SlowPattern
from torchgate.rules.rule import (
    COSTS,
    TRANSFERS,
    Evidence,
    FigureRule,
    Kind,
    Reach,
)

# Up to this share, wide FLOPs are taken to be meant, as those of a loss or a router are.
MOSTLY_NARROW = 0.1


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
    made_from = ("flops",)
    kind = Kind.DTYPES
    explains = COSTS | TRANSFERS
    reach = Reach.ANYWHERE

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        """Judge each width and keep the worst, so a gain at one cannot hide a loss at another."""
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
            # The FLOPs beyond these dtypes' old share, counted only if their amount agrees.
            gain = after - before / totals[0] * totals[1]
            if gain * (after - before) > 0:
                names = " and ".join(name.removeprefix("flops.") for name in wide)
                named = replace(figure, label=f"FLOPs in {names}", sites=wide)
                yield Change(
                    named, before, after, gain > 0, abs(gain), figure.tolerance.allowance(totals[1])
                )

    def first_lines(self, change: Change, evidence: Evidence) -> Sequence[Location]:
        lines_with_share = evidence.lines_with_share(replace(change.figure, sites=("upcasts",)))
        upcasts = [each for each in lines_with_share if each.excess > 0]
        if not upcasts:
            return ()
        site = min(upcasts, key=lambda s: (s.site.depth, not s.site.at.touched, not s.new)).site
        return [replace(site.at, note="widened at"), *filter(None, [site.related.get("wide")])]

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        """A model in 32 bits throughout is a choice. One in 64, or partly widened, seldom is."""
        parts = {name: n for name, n in result.cost.items() if name.startswith("flops.") and n}
        widened = [s for s in result.sites if not s.depth and (s.own or s.figures).get("upcasts")]
        cast = sum((s.own or s.figures).get("flops.f32", 0) for s in widened)
        narrowest = 16 if cast else min([32, *map(_bits, parts)])
        wide = tuple(sorted(name for name in parts if _bits(name) > max(narrowest, 16)))
        amount, total = sum(parts[name] for name in wide), sum(parts.values())
        if cast and min(map(_bits, parts)) > 16:
            amount -= parts.get("flops.f32", cast) - cast
        if amount > MOSTLY_NARROW * total:
            names = " and ".join(name.removeprefix("flops.") for name in wide)
            widened.sort(key=lambda site: -site.figures.get("result_bytes", 0))
            first = tuple(replace(site.at, note="widened at") for site in widened[:2])
            message = f"{amount / total:.0%} of the FLOPs are in {names}"
            yield SlowPattern(replace(self.figures[0], sites=wide), amount, message, first=first)

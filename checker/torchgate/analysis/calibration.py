"""Compares the prices of kernels with the times that a profiler measured, and corrects them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from torchgate.analysis.profiled_ops import kernels_of
from torchgate.estimate.gpu.costs import Costs
from torchgate.estimate.gpu.kinds import kind_of
from torchgate.model.chips import Chip
from torchgate.model.profiled import Calibration, Compared, ProfiledOp

# A kind with a smaller share of the time says too little, and keeps the factor that it has.
LEAST_SHARE = 0.01
# A larger factor, or its inverse, means that the trace is of something else.
MOST_FACTOR = 10


def calibrated(ops: Iterable[ProfiledOp], chip: Chip) -> Calibration:
    """Each kind's factor makes its total right."""
    costs, points, left_out = Costs(chip), list[Compared](), Counter[str]()
    for op in ops:
        kernels = kernels_of(op, chip.bandwidth)
        if not (own := [(costs.of(each).seconds, kind_of(each)) for each in kernels]):
            left_out[op.name or "kernels outside any op"] += op.seconds  # type: ignore[assignment]
            continue
        points.append(Compared(max(own)[1], op.seconds, sum(seconds for seconds, _ in own)))
    by_kind = defaultdict(list)
    for each in points:
        by_kind[each.kind].append(each)
    kinds = sorted((_summed(*each) for each in by_kind.items()), key=lambda each: -each.measured)
    total, corrections = _summed("all", points), dict(chip.corrections)
    for each in kinds:
        factor = corrections.get(each.kind, 1) * each.measured / each.estimated
        if each.measured >= LEAST_SHARE * total.measured and 1 / MOST_FACTOR < factor < MOST_FACTOR:
            corrections[each.kind] = round(factor, 3)
    ranked = dict(left_out.most_common())
    return Calibration(chip.name, tuple(points), tuple(kinds), total, dict(ranked), corrections)


def _summed(kind: str, points: Sequence[Compared]) -> Compared:
    seconds = sum(each.measured for each in points), sum(each.estimated for each in points)
    return Compared(kind, *seconds, len(points))

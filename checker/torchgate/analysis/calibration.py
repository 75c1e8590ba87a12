"""Compares the prices of kernels with the times that a profiler measured, and corrects them."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from torchgate.analysis.profiled_ops import kernels_of
from torchgate.estimate.gpu import kinds
from torchgate.estimate.gpu.costs import Costs
from torchgate.estimate.gpu.hardware import LATENCY
from torchgate.estimate.gpu.kinds import kind_of
from torchgate.model.chips import Chip
from torchgate.model.profiled import Calibration, Compared, ProfiledOp

# An op that is estimated to be shorter says more about a kernel's fixed time than about its rate.
SHORT = 20e-6
# A kind with a smaller share of the time says too little, and keeps the factor that it has.
LEAST_SHARE = 0.01
# A larger factor, or its inverse, means that the trace is of something else.
MOST_FACTOR = 10


def calibrated(ops: Iterable[ProfiledOp], chip: Chip) -> Calibration:
    costs, plain = Costs(chip), Costs(replace(chip, corrections=()))
    left_out = defaultdict[str, float](float)
    points, uncorrected = list[Compared](), list[Compared]()
    for op in ops:
        if not (kernels := kernels_of(op, chip.bandwidth)):
            left_out[op.name or "kernels outside any op"] += op.seconds
            continue
        kind = kind_of(max(kernels, key=lambda each: plain.of(each).seconds))
        for found, own in ((points, costs), (uncorrected, plain)):
            found.append(Compared(kind, op.seconds, sum(own.of(e).seconds for e in kernels)))
    corrections = dict(chip.corrections) | _factors(uncorrected)
    by_kind, total = tuple(_by_kind(points)), _summed("all", points)
    ranked = dict(sorted(left_out.items(), key=lambda each: -each[1]))
    return Calibration(chip.name, tuple(points), by_kind, total, ranked, corrections)


def _factors(points: Sequence[Compared]) -> dict[str, float]:
    """The long ops give each kind's factor. What the short ones then lack gives the latency's."""
    least, found = LEAST_SHARE * sum(each.measured for each in points), {}
    for each in _by_kind([each for each in points if each.estimated >= SHORT]):
        if each.measured >= least:
            fixed = each.ops * LATENCY
            found[each.kind] = (each.measured - fixed) / (each.estimated - fixed)
    if short := [each for each in points if each.estimated < SHORT]:
        rest = (e.measured - (e.estimated - LATENCY) * found.get(e.kind, 1) for e in short)
        found[kinds.LATENCY] = max(statistics.fmean(rest) / LATENCY, 1 / 2)
    return {k: round(n, 3) for k, n in sorted(found.items()) if 1 / MOST_FACTOR < n < MOST_FACTOR}


def _by_kind(points: Sequence[Compared]) -> list[Compared]:
    """The costliest first."""
    found = defaultdict(list)
    for each in points:
        found[each.kind].append(each)
    return sorted((_summed(*each) for each in found.items()), key=lambda each: -each.measured)


def _summed(kind: str, points: Sequence[Compared]) -> Compared:
    seconds = sum(each.measured for each in points), sum(each.estimated for each in points)
    return Compared(kind, *seconds, len(points))

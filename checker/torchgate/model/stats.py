"""The ratio of head to base from process pairs, with an interval that survives repeated looks."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from torchgate.model.samples import LOW, median_and_iqr, quantile
from torchgate.model.timings import Pair

# Numbers of pairs at which sampling may stop. The end of the budget is one more look.
LOOKS = (5, 8, 12, 18, 27, 40, 60)
# The chance that a whole suite fails although no workload is slower than its tolerance.
SUITE_RISK = 0.01
# The chance, at each look, of clearing a workload that is slower than its tolerance.
CLEARING_RISK = 0.01
TRIM = 0.15
# Fewer blocks say little about their own noise.
MIN_BLOCKS = 16
# A normal sample's median has this standard error, in IQRs over the root of its size.
MEDIAN_ERROR = 0.93


@dataclass(frozen=True)
class Estimate:
    ratio: float
    lower: float
    upper: float
    # An upper bound that is not widened for the size of the suite: passing needs no such proof.
    clearing: float


def pair_log_ratio(pair: Pair, interleaved: bool) -> float:
    """Neighbouring blocks share the machine's state. Whole processes share only its best."""
    if interleaved:
        return statistics.fmean(map(statistics.median, _by_order(pair)))
    return math.log(quantile(pair.head, LOW) / quantile(pair.base, LOW))


def pair_error(pair: Pair) -> float:
    """How far the noise of an interleaved pair's blocks leaves its log ratio in doubt."""
    if len(pair.base) < MIN_BLOCKS:
        return math.inf
    errors = (median_and_iqr(logs)[1] / math.sqrt(len(logs)) for logs in _by_order(pair))
    return MEDIAN_ERROR * math.hypot(*errors) / 2


def _by_order(pair: Pair) -> list[list[float]]:
    """The log ratios of the AB blocks and of the BA blocks.

    The side that goes second has cold caches, so a median of both would fall between two humps.
    """
    logs = [math.log(head / base) for base, head in zip(pair.base, pair.head, strict=False)]
    return [each for each in (logs[::2], logs[1::2]) if each]


def estimate(pairs: Sequence[Pair], interleaved: bool, family: int) -> Estimate | None:
    """A trimmed mean with Tukey and McLaughlin's interval, so one odd process cannot decide."""
    if len(pairs) < 2:
        return None
    logs = sorted(pair_log_ratio(pair, interleaved) for pair in pairs)
    cut = int(TRIM * len(logs))
    kept = logs[cut : len(logs) - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = statistics.stdev(winsorized) * math.sqrt(len(logs)) / len(kept)
    centre, freedom = statistics.fmean(kept), len(kept) - 1
    margin = error * t_quantile(SUITE_RISK / family / (len(LOOKS) + 1), freedom)
    clearing = error * t_quantile(CLEARING_RISK, freedom)
    bounds = (centre, centre - margin, centre + margin, centre + clearing)
    return Estimate(*(math.exp(min(bound, 50)) for bound in bounds))


@cache
def t_quantile(tail: float, freedom: int) -> float:
    """The value that Student's t exceeds with probability `tail`."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _central(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _central(angle: float, freedom: int) -> float:
    """P(|t| < sqrt(freedom) * tan(angle)), which is a finite series for whole degrees."""
    odd = freedom % 2
    term = math.cos(angle) if odd else 1.0
    series = 0.0
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return (angle + series) * 2 / math.pi if odd else series

"""Finds the lines at which a count keeps growing from step to step.

A window that is still filling looks the same, so such a line gets further steps in which to stop.
"""

from __future__ import annotations

import time
from collections import Counter
from itertools import pairwise

from torchgate.trace.stacks import Stack

MAX_STEPS = 520
MAX_SECONDS = 10.0
MIN_RISES = 3
MAX_PERIOD = 4


class Trend:
    def __init__(self) -> None:
        self.steps = 0
        # For each line, its count in each step.
        self.series: dict[Stack, list[int]] = {}
        # Set once the steady steps are over, after which only the growing lines are followed.
        self.deadline: float | None = None

    def add(self, counts: Counter[Stack]) -> None:
        for stack in counts if self.deadline is None else ():
            self.series.setdefault(stack, [0] * self.steps)
        for stack, series in self.series.items():
            series.append(counts[stack])
        self.steps += 1

    def varies(self) -> bool:
        return any(min(series) < max(series) for series in self.series.values())

    def wants_step(self) -> bool:
        self.series = {stack: self.series[stack] for stack in self._growing(1)}
        self.deadline = self.deadline or time.monotonic() + MAX_SECONDS
        in_time = time.monotonic() < self.deadline or self.steps <= MIN_RISES * MAX_PERIOD
        return bool(self.series) and self.steps < MAX_STEPS and in_time

    def rates(self, steps: int) -> dict[Stack, float]:
        """What each growing line adds to an average step, in each of the first `steps`."""
        rates = {}
        for stack, period in self._growing(MIN_RISES).items():
            first = self.series[stack][: max(steps, 2 * period)]
            added = sum(first[-period:]) - sum(first[:period])
            rates[stack] = round(added / period / (len(first) - period), 2)
        return rates

    def _growing(self, least_rises: int) -> dict[Stack, int]:
        """With their periods. Not a line that only takes over from another of its function's, as
        the filled part of a progress bar does from the rest."""
        shed: Counter[object] = Counter()
        for stack, series in self.series.items():
            if series == sorted(series, reverse=True):
                shed[_function(stack)] += series[0] - series[-1]
        return {
            stack: period
            for stack, series in self.series.items()
            if (period := _period(series, least_rises))
            and not 0 < series[-1] - series[0] <= shed[_function(stack)]
        }


def _function(stack: Stack) -> object:
    """The innermost function, and the lines that call it."""
    return *((file, name) for file, _, name in stack[:1]), *stack[1:]


def _period(series: list[int], least_rises: int) -> int:
    """Every how many steps the growing work is done, or 0 if none grows."""
    for period in range(1, MAX_PERIOD + 1):
        phases = [series[start::period] for start in range(period)]
        steady = all(phase == sorted(phase) for phase in phases)
        if steady and any(is_growing(p) and len(rises(p)) >= least_rises for p in phases):
            return period
    return 0


def rises(series: list[int]) -> list[int]:
    return [step for step, (before, after) in enumerate(pairwise(series), 1) if after > before]


def is_growing(series: list[int]) -> bool:
    """It never fell, and has not been still for much longer than it ever was before."""
    steps = rises(series)
    if not steps or any(after < before for before, after in pairwise(series)):
        return False
    longest = max(after - before for before, after in pairwise([0, *steps]))
    return len(series) - 1 - steps[-1] <= 2 * longest

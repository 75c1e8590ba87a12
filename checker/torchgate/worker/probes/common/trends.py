"""Finds the lines at which a count keeps growing from step to step.

A window that is still filling looks the same, so such a line gets further steps in which to stop.
"""

from __future__ import annotations

import time
from collections import Counter
from itertools import pairwise

from torchgate.worker.lines.frames import Stack

MAX_STEPS = 520
MAX_SECONDS = 10.0
MIN_RISES = 3


class Trend:
    def __init__(self) -> None:
        self.steps = 0
        # For each line, its count in each step. A line is dropped once its count falls.
        self.series: dict[Stack, list[int]] = {}
        self.deadline: float | None = None

    def add(self, counts: Counter[Stack]) -> None:
        if not self.steps:
            self.series = {stack: [] for stack in counts}
        for stack, series in list(self.series.items()):
            if series and counts[stack] < series[-1]:
                del self.series[stack]
            else:
                series.append(counts[stack])
        self.steps += 1

    def may_grow(self) -> bool:
        return any(map(is_growing, self.series.values()))

    def wants_step(self) -> bool:
        self.series = {stack: each for stack, each in self.series.items() if is_growing(each)}
        self.deadline = self.deadline or time.monotonic() + MAX_SECONDS
        in_time = time.monotonic() < self.deadline or self.steps <= MIN_RISES
        return bool(self.series) and self.steps < MAX_STEPS and in_time

    def rates(self, steps: int) -> dict[Stack, float]:
        """What each growing line adds in a step, over the first `steps`."""
        span = max(min(steps, self.steps) - 1, 1)
        return {
            stack: round((series[span] - series[0]) / span, 2)
            for stack, series in self.series.items()
            if is_growing(series) and len(rises(series)) >= MIN_RISES
        }


def rises(series: list[int]) -> list[int]:
    return [step for step, (before, after) in enumerate(pairwise(series), 1) if after > before]


def is_growing(series: list[int]) -> bool:
    """It never fell, and has not been still for much longer than it ever was before."""
    steps = rises(series)
    if not steps or any(after < before for before, after in pairwise(series)):
        return False
    longest = max(after - before for before, after in pairwise([0, *steps]))
    return len(series) - 1 - steps[-1] <= 2 * longest

"""Finds the largest value that fits, from how memory has grown with the values so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

FIRST = (8, 32)
# One guess goes at most so many times beyond the largest value that is known.
MOST_GROWTH = 64
MAX_RUNS = 24


class Trial(NamedTuple):
    value: int
    # A short run has few steps and no later work, so it can show only that a value does not fit.
    is_whole: bool


class Seen(NamedTuple):
    trial: Trial
    # In bytes. A run that failed has neither.
    needed: float | None = None
    capacity: float = 0

    @property
    def fits(self) -> bool:
        return self.needed is not None and self.needed <= self.capacity


@dataclass
class Search:
    """For one chip. `shared` also has the runs on other chips, whose memory grows much alike."""

    capacity: float
    shared: list[Seen]
    own: list[Seen] = field(default_factory=list)

    def add(self, seen: Seen) -> None:
        self.own.append(seen)
        self.shared.append(seen)
        self.capacity = seen.capacity or self.capacity

    @property
    def above(self) -> float:
        """The least value that does not fit. One that fails counts if no larger one got further."""
        ran = max((each.trial for each in self.own if each.fits), default=Trial(0, False))
        own = (e for e in self.own if not e.fits and (e.needed or e.trial > ran))
        return min((each.trial.value for each in own), default=math.inf)

    @property
    def best(self) -> int:
        whole = (each.trial.value for each in self.own if each.fits and each.trial.is_whole)
        return max((each for each in whole if each < self.above), default=0)

    @property
    def is_unbounded(self) -> bool:
        fitting = [each for each in self.own if each.fits]
        is_flat = len({each.needed for each in fitting if not each.trial.is_whole}) == 1
        values = [each.trial.value for each in fitting]
        return is_flat and self.above == math.inf and max(values) >= MOST_GROWTH * min(values)

    def next(self) -> list[Trial]:
        """The runs that can go side by side now. It is empty when the search is over."""
        if not self.shared:
            return [Trial(each, False) for each in FIRST]
        best, above = self.best, self.above
        if above - best <= 1 or self.is_unbounded or len(self.own) >= MAX_RUNS:
            return []
        most = MOST_GROWTH * max(each.trial.value for each in self.shared)
        if (guess := self._predicted()) >= most and above == math.inf:
            return [Trial(most, False)]
        if self._halves(guess):
            ran = max(
                (e.trial.value for e in self.own if e.fits and e.trial.value < above), default=0
            )
            middle = int(ran + above) // 2
            return [Trial(middle, False) if above - ran > 1 else Trial(ran, True)]
        value = int(max(min(guess, above - 1), best + 1 if best else 1))
        has_whole = any(each.trial.is_whole for each in self.own)
        upper = [Trial(value + 1, has_whole)] * (value + 1 < above and guess > best)
        return [Trial(value, True), *upper]

    def _halves(self, guess: float) -> bool:
        """Memory says nothing of where a script's own check begins to fail."""
        has_failed = any(e.needed is None and e.trial.value == self.above for e in self.own)
        return self.above < math.inf and guess >= self.above and (has_failed or guess == math.inf)

    def _predicted(self) -> float:
        """Along a line through the nearest run. Whole runs count first, and then this chip's."""
        known = [each for each in self.shared if each.needed]
        if not known:
            return math.inf if self.own else 1

        def distance(each: Seen) -> tuple[bool, float]:
            own = abs((each.needed or 0) / self.capacity - 1) + 0.01 * (each not in self.own)
            return not each.trial.is_whole, own

        anchor, *others = sorted(known, key=distance)
        slope = next(iter(_slopes(anchor, others)), 0)
        room = self.capacity - (anchor.needed or 0)
        return anchor.trial.value + (room // slope if slope else math.copysign(math.inf, room))


def _slopes(anchor: Seen, others: Sequence[Seen]) -> list[float]:
    """Neighbouring values differ more by the allocator's rounding than by their size."""
    found = []
    for other in others:
        if step := other.trial.value - anchor.trial.value:
            slope = ((other.needed or 0) - (anchor.needed or 0)) / step
            is_near = abs(step) < anchor.trial.value / 1000
            found += [(is_near, slope)] * (slope > 0)
    return [slope for _, slope in sorted(found, key=lambda each: each[0])]

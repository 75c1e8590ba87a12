"""Finds the largest value that fits, from how memory has grown with the values so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

FIRST = (8, 32)
# One guess goes at most so many times beyond the largest value that is known.
MOST_GROWTH = 64
PATIENCE, MAX_RUNS = 8, 32
# As a share of the capacity.
_CLOSE = 0.01
# Values that differ so many times are far apart, and scripts often require multiples of the other.
_FAR, _ROUND = 8, 8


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
        """The least value that does not fit. A failure counts unless a larger value got as far."""

        def is_passed(failed: Trial) -> bool:
            fitting = (each.trial for each in self.own if each.fits)
            return any(e.value >= failed.value and e.is_whole >= failed.is_whole for e in fitting)

        own = (e for e in self.own if not e.fits and (e.needed or not is_passed(e.trial)))
        return min((each.trial.value for each in own), default=math.inf)

    @property
    def best(self) -> int:
        whole = (each.trial.value for each in self.own if each.fits and each.trial.is_whole)
        return max((each for each in whole if each < self.above), default=0)

    @property
    def is_unbounded(self) -> bool:
        """Whether memory has stopped growing, at a size that fits."""
        if self.above < math.inf or not (known := [each for each in self.shared if each.needed]):
            return False
        last = max(known, key=lambda each: each.trial)
        is_flat = (
            e.needed == last.needed and e.trial.value * _FAR <= last.trial.value for e in known
        )
        return (last.needed or 0) <= self.capacity and any(is_flat)

    def next(self) -> list[Trial]:
        """The runs that can go side by side now. It is empty when the search is over."""
        if not self.shared:
            return [Trial(each, False) for each in FIRST]
        best, above = self.best, self.above
        if above - best <= 1 or len(self.own) >= MAX_RUNS:
            return []
        if self.is_unbounded:
            return [Trial(FIRST[0], True)] * (not best)
        most = MOST_GROWTH * max(each.trial.value for each in self.shared)
        if (guess := self.predicted()) >= most and above == math.inf:
            return [Trial(most, False)]
        if self._is_blind(guess):
            return [Trial(self._between(best, int(above)), True)]
        value = int(max(min(guess, above - 1), best + 1))
        # Beside it runs the next value, or the middle of the range once guesses have done poorly.
        other = value + 1
        if len(self.own) >= PATIENCE and above < math.inf:
            other = round(math.sqrt((best + 1) * above))
        has_whole = any(each.trial.is_whole for each in self.own)
        is_open = best < other < above and other != value and (guess > best or other != value + 1)
        return [Trial(value, True), *[Trial(other, has_whole)] * is_open]

    def _between(self, best: int, above: int) -> int:
        """A script may take only multiples, so those come first."""
        has_round_failure = any(not (e.needed or e.trial.value % _ROUND) for e in self.own)
        if not has_round_failure and (value := (above - 1) // _ROUND * _ROUND) > best:
            return value
        if not best:
            return FIRST[0] if above > FIRST[0] else 1
        middle = (best + above) // 2
        return middle // _ROUND * _ROUND if above - best > 2 * _ROUND else middle

    def _is_blind(self, guess: float) -> bool:
        """Memory says nothing of where a script's own check begins to fail."""
        has_failed = any(e.needed is None and e.trial.value == self.above for e in self.own)
        return self.above < math.inf and guess >= self.above and (has_failed or guess == math.inf)

    def predicted(self, spare: float = 0) -> float:
        """The largest value that leaves so many bytes, along a line through two runs.

        Whole runs count first. Then do those that need too much, since with small values the peak
        may lie elsewhere, such as in the optimizer.
        """
        if not (known := [each for each in self.shared if each.needed]):
            return math.inf if self.own else 1
        limit = self.capacity - spare

        def order(each: Seen) -> tuple[bool, bool, float]:
            excess = (each.needed or 0) / limit - 1
            is_far_below = excess < -_CLOSE or (excess < 0 and self.above - each.trial.value > 4)
            return (
                not each.trial.is_whole,
                is_far_below,
                abs(excess) + _CLOSE * (each not in self.own),
            )

        anchor, *others = sorted(known, key=order)
        room, slope = limit - (anchor.needed or 0), _slope(anchor, others)
        return anchor.trial.value + (room // slope if slope else math.copysign(math.inf, room))


def _slope(anchor: Seen, others: Sequence[Seen]) -> float:
    """Neighbouring values may differ more by the allocator's rounding than by their size."""
    found = []
    for other in others:
        if step := other.trial.value - anchor.trial.value:
            slope = ((other.needed or 0) - (anchor.needed or 0)) / step
            is_poor = abs(step) < anchor.trial.value / 1000
            found += [(other.trial.is_whole != anchor.trial.is_whole, is_poor, slope)] * (slope > 0)
    return min(found, key=lambda each: each[:2], default=(0, 0, 0))[2]

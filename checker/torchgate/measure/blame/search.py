"""Finds the fewest hunks whose undoing removes a regression. Hunks are numbers here."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress

Hunks = frozenset[int]
# Whether the regression is gone with these hunks undone, or None if that mixture does not run.
Trial = Callable[[Hunks], bool | None]
# Of a set up to this size, every smaller part is tried if some mixture did not run.
MOST_COMBINED = 5


class OutOfTime(Exception):
    pass


class Search:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.outcomes: dict[Hunks, bool | None] = {}

    @property
    def best(self) -> Hunks | None:
        """The smallest set that was seen to remove it."""
        return min((each for each, gone in self.outcomes.items() if gone), key=len, default=None)

    def run(self, hunks: Sequence[int], likeliest: Sequence[Hunks]) -> bool:
        """`hunks` come likeliest first, as do the sets to try first. False if time ran out."""
        with suppress(OutOfTime):
            known = self.best if self.best and len(self.best) < len(hunks) else None
            start = known or next(filter(self._removes, (*likeliest, frozenset(hunks))), None)
            if start:
                self._narrow([each for each in hunks if each in start])
                self._reduce()
            return True
        return False

    def _removes(self, undone: Hunks) -> bool:
        if undone not in self.outcomes:
            self.outcomes[undone] = self.trial(undone)
        return bool(self.outcomes[undone])

    def _narrow(self, left: list[int]) -> None:
        """The last hunk of the shortest run from the start that removes it is needed."""
        needed: Hunks = frozenset()
        while left and not (needed and self._removes(needed)):
            low, high = 0, len(left)
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (
                    (low, middle) if self._removes(needed | {*left[:middle]}) else (middle, high)
                )
            needed, left = needed | {left[low]}, left[:low]

    def _reduce(self) -> None:
        """Hunks that run only together, such as an import and its use, may have seemed needed."""
        best = sorted(self.best or ())
        if None in self.outcomes.values() and len(best) <= MOST_COMBINED:
            parts = (each for n in range(1, len(best)) for each in itertools.combinations(best, n))
            any(self._removes(frozenset(each)) for each in parts)

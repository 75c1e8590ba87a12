"""The bounds that a stub gives for numbers. Exact ones would be two of the user's own values."""

from __future__ import annotations

# Whole numbers from under the first to under the second are classes or tokens, which a job counts.
_FIRST_INDEX, _LAST_INDEX = 1000, 1 << 20


def whole(least: int, most: int) -> tuple[int, int]:
    """Rounded to two digits, and inwards if there is room, so that an index stays valid."""
    if abs(least) < _FIRST_INDEX and most < _LAST_INDEX:
        return least, most
    high = _rounded_down(most)
    return min(-_rounded_down(-least), high), high


def _rounded_down(number: int) -> int:
    unit: int = 10 ** max(len(str(abs(number))) - 2, 0)
    return number // unit * unit

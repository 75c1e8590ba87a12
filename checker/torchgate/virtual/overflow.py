"""Reads the compiler's account of a program that does not fit the chip."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

_SIZE = r"(\d+(?:\.\d+)?[BKMGTP])"
_TOTAL = re.compile(rf"Used {_SIZE} of|required for [\w ]+ \({_SIZE}\)")
_LISTED = re.compile(rf"^ *\d+\. Size: {_SIZE}\n(.*?)=====", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Allocation:
    bytes: int
    shape: str  # such as "f32[8192,128256]"
    op_name: str  # for `Origins.of`


@dataclass(frozen=True)
class Overflow:
    used: int  # at least this: the compiler stops adding once it is over the limit
    available: int
    largest: tuple[Allocation, ...]  # largest first
    message: str  # empty if the compiler accepted the program


def read(message: str, available: int, arrays: Sequence[Allocation], peak: int) -> Overflow:
    """`arrays` and `peak` are the plugin's own findings, for whatever the message leaves out."""
    listed = [
        Allocation(
            _bytes(size), _first(r"Shape: (\w+\[.*?\])", text), _first(r'op_name="(.*?)"', text)
        )
        for size, text in _LISTED.findall(message)
    ]
    largest = tuple(sorted(listed or arrays, key=lambda allocation: -allocation.bytes))
    if total := _TOTAL.search(message):
        used = _bytes(total[1] or total[2])
    else:
        used = max([peak, *(allocation.bytes for allocation in largest)])
    # The message rounds its figures, which can hide a small excess.
    return Overflow(max(used, available + 1), available, largest, message)


def _bytes(size: str) -> int:
    return round(float(size[:-1]) * (1 << 10 * "BKMGTP".index(size[-1])))


def _first(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""

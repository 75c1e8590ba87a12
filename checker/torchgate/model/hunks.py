"""Tells one hunk from another by its text, wherever it lies in its file."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable


def digest(before: Iterable[bytes], after: Iterable[bytes]) -> str:
    sides = [[line.rstrip(b"\r\n") for line in each] for each in (before, after)]
    return hashlib.sha256(repr(sides).encode()).hexdigest()[:16]

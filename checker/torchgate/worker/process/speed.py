"""Tells how fast the machine is right now."""

from __future__ import annotations

import time
from collections.abc import Callable


def reference(clock: Callable[[], float] | None = None) -> float:
    """Time a fixed piece of pure Python."""
    clock = clock or time.perf_counter
    start = clock()
    for number in range(300):
        sorted({str(number): (number,), "": [0.5 * number]}, key=len)
    return clock() - start


def cpu_reference() -> float:
    """The first pass refills the caches that other work has emptied."""
    return min(reference(time.thread_time), reference(time.thread_time))

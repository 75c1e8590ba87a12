"""Tells how fast the machine is right now, and how much CPU time the program has taken."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_own = threading.local()


def program_time() -> float:
    """This thread's CPU time, without what `not_the_programs` has enclosed."""
    return float(time.thread_time() - vars(_own).get("seconds", 0))


def set_program_time(seconds: float) -> None:
    _own.seconds = time.thread_time() - seconds


@contextmanager
def not_the_programs() -> Iterator[None]:
    before = program_time()
    try:
        yield
    finally:
        set_program_time(before)


def reference(clock: Callable[[], float] | None = None) -> float:
    """Time a fixed piece of pure Python."""
    clock = clock or time.perf_counter
    start = clock()
    for number in range(300):
        sorted({str(number): (number,), "": [0.5 * number]}, key=len)
    return clock() - start


def cpu_reference() -> float:
    """The first pass refills the caches that other work has emptied."""
    reference()
    return reference(time.thread_time)

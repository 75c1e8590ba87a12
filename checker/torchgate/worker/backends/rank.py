"""One of a program's ranks."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

BARRIER_SECONDS = 120
_barriers: dict[str, threading.Barrier] = {}


@dataclass(frozen=True)
class Rank:
    index: int = 0
    count: int = 1
    # `torch_xla.launch` runs the devices of one process on threads, which share its counters.
    threads: int = 1

    @contextmanager
    def together(self, name: str) -> Iterator[None]:
        """Hold the other ranks of this process here too, so that all read the same counters."""
        barrier = _barriers.setdefault(name, threading.Barrier(self.threads))
        with suppress(threading.BrokenBarrierError):
            barrier.wait(BARRIER_SECONDS)
        yield
        with suppress(threading.BrokenBarrierError):
            barrier.wait(BARRIER_SECONDS)

    def leave(self, name: str) -> None:
        """Release the others, which would wait in vain for a rank that failed."""
        _barriers.setdefault(name, threading.Barrier(self.threads)).abort()

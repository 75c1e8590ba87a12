"""Waits for a core that no neighbour slows down, before a part of the input is timed again.

On a shared machine a core is slow for a second or so at a time, and the cores are so independently.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from torchgate.worker.process.speed import cpu_reference

# On a quiet core the reference loop takes at most so many times its least time, so often in a row.
QUIET, READINGS = 1.25, 3
# The seconds that one process may wait in all.
PATIENCE = 1.0


class QuietCore:
    """`fastest` is the reference loop's least time in earlier rounds. The first does not wait."""

    def __init__(self, fastest: float = 0) -> None:
        self.fastest, self.patience, self.moves = fastest, PATIENCE if fastest else 0, 0

    def wait(self, reference: float) -> float:
        """Takes the reference loop's latest time, and returns that where the thread now runs."""
        quiet = READINGS if reference <= QUIET * self.fastest else 0
        while quiet < READINGS and self.patience > 0:
            began = time.perf_counter()
            if not quiet:
                self._move()
            reference = cpu_reference()
            self.fastest = min(self.fastest, reference)
            quiet = quiet + 1 if reference <= QUIET * self.fastest else 0
            self.patience -= time.perf_counter() - began
        return reference

    def _move(self) -> None:
        """A thread stays where it is when it may use all of its cores again."""
        self.moves += 1
        with suppress(OSError):
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[self.moves % len(cores)]])
            os.sched_setaffinity(0, cores)

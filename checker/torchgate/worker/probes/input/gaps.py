"""Gives the CPU time between two events of a thread. Its clock is too slow to read at each."""

from __future__ import annotations

import time

from torchgate.worker.process.speed import program_time

# Shorter gaps are not timed.
SHORTEST = 50e-6
now = time.perf_counter


class Gaps:
    def __init__(self) -> None:
        # When the latest event came, and when the program went on after it.
        self.paused = self.resumed = 0.0
        # The two clocks at one moment, since which the thread has kept its core.
        self.wall = self.cpu = 0.0

    def pause(self) -> float:
        """Returns the CPU seconds of the gap that has ended, or 0 for a short one.

        Whenever the thread lost its core since the last long gap, it was in this one.
        """
        self.paused = now()
        if self.paused - self.resumed <= SHORTEST:
            return 0
        cpu = program_time()
        seconds = cpu - self.cpu - (self.resumed - self.wall)
        self.wall, self.cpu = now(), cpu
        return seconds

    def resume(self) -> None:
        """The thread may have lost its core in torchgate's own code too."""
        self.resumed = now()
        if self.resumed - self.paused > SHORTEST:
            self.cpu = program_time()
            self.wall = self.resumed = now()

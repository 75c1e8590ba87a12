"""Measures how long this process waits for a core, which tells a busy machine from a slow step."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path


class CoreWaits:
    def __init__(self) -> None:
        self.last = _read()

    def since_last_call(self) -> float:
        """The share of the time in which other processes had a core that this one wanted."""
        before, self.last = self.last, _read()
        elapsed, used, queued = (now - then for now, then in zip(self.last, before, strict=True))
        # Its threads also queue behind each other, but only while they leave no core unused.
        unused = elapsed - used / len(os.sched_getaffinity(0))
        return round(max(0.0, min(queued, unused)) / elapsed, 3) if elapsed > 0 else 0.0


def _read() -> tuple[float, float, float]:
    """In seconds: the clock, the process's CPU time, and its threads' time in the run queue."""
    queued = 0
    for thread in os.listdir("/proc/self/task"):
        with suppress(OSError):  # The thread may have ended.
            queued += int(Path("/proc/self/task", thread, "schedstat").read_bytes().split()[1])
    return time.monotonic(), time.process_time(), queued / 1e9

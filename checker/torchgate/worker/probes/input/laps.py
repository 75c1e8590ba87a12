"""Splits a batch's CPU time by its samples, and times the reference loop between them.

A neighbour on the core comes and goes within milliseconds. It slows nearly every whole batch, but
misses most samples in one round or another.
"""

from __future__ import annotations

import math
import resource
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import Subset

from torchgate.worker.probes.input.quiet_core import QuietCore
from torchgate.worker.process.speed import cpu_reference, not_the_programs, program_time

MAX_LAPS = 16
# At least so many of the program's CPU seconds lie between two runs of the reference loop.
INTERVAL = 1e-3
# A thread that was preempted refills its caches, which the short reference loop does not show.
PREEMPTED = 1.05


class Stopwatch(threading.local):
    def __init__(self, core: QuietCore) -> None:
        self.core = core
        self.reference, self.since_reference = 0.0, math.inf
        self.start()

    def start(self) -> None:
        # The seconds of each, and those of the reference loop around it.
        self.laps: list[tuple[float, float]] = []
        self.preemptions, self.began = _preemptions(), program_time()

    def lap(self) -> None:
        seconds, before = program_time() - self.began, self.reference
        self.began += seconds
        self.since_reference += seconds
        slowdown = PREEMPTED if _preemptions() > self.preemptions else 1
        after = before
        if self.since_reference > INTERVAL:
            with not_the_programs():
                after = cpu_reference()
                self.reference, self.since_reference = self.core.wait(after), 0
        self.laps.append((seconds, slowdown * ((before or after) + after) / 2))
        self.preemptions = _preemptions()

    def prepare(self, fetcher: Any, indices: Any) -> Any:
        """Before a batch. It has laps only where torch's own code goes through the indices."""
        with not_the_programs():
            self.reference = self.core.wait(cpu_reference())
        dataset = fetcher.dataset
        is_torchs = type(dataset) is Subset or not hasattr(type(dataset), "__getitems__")
        if not (fetcher.auto_collation and is_torchs and type(indices) is list):
            return indices
        own = _Indices(indices)
        own.lap = self.lap
        return own


def _preemptions() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nivcsw


class _Indices(list[Any]):
    lap: Callable[[], None]

    def __iter__(self) -> Iterator[Any]:
        every = math.ceil(len(self) / MAX_LAPS)
        for number, index in enumerate(super().__iter__()):
            if number and not number % every:
                self.lap()
            yield index

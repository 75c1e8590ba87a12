"""Prices the program's own full garbage collections, which then count as sleeps.

Their time here says little: the collector skips what torchgate has frozen, and visits what it has
recorded.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable

from torchgate.worker.lines import following, frames, sleeps
from torchgate.worker.probes.probe import Probe
from torchgate.worker.process import speed
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.patching import caller, wrap_uncompiled

FULL = 2
# A round figure for one core of a current server: the seconds for each object that is tracked.
PER_OBJECT = 0.3e-6


class FullCollections(Probe):
    name = "input"
    serves_phases = True

    def start(self) -> None:
        # The objects at the start of the steady steps, and those that the program has frozen.
        self.objects = self.frozen = 0
        wrap_uncompiled(self.cleanup, self._collect, patches.COLLECT)
        wrap_uncompiled(self.cleanup, self._freeze, patches.FREEZE)

    def start_steady(self) -> None:
        self.objects = _objects()

    def _collect(self, collect: Callable[[int], int], generation: int = FULL) -> int:
        if generation != FULL or caller(sys._getframe()).startswith(frames.OWN):
            return collect(generation)
        with following.Unwatched(), speed.not_the_programs():
            found = collect(generation)
            visited = max((self.objects or _objects()) - self.frozen, 0)
        sleeps.asked_for(visited * PER_OBJECT)
        return found

    def _freeze(self, freeze: Callable[[], None]) -> None:
        freeze()
        if not caller(sys._getframe()).startswith(frames.OWN):
            self.frozen = gc.get_freeze_count()


def _objects() -> int:
    return gc.get_freeze_count() + len(gc.get_objects())

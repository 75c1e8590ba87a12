"""The collectives of a recording, which follows no other op."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from torchgate.analysis import collectives
from torchgate.analysis.base import Measured
from torchgate.model.counts import Reading
from torchgate.worker.lines import frames
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import ops, patches
from torchgate.worker.torch_api.tensors import size, tensors


class RecordedCollectives(Probe):
    """Every collective ends in one of c10d's ops."""

    name, figures = collectives.COLLECTIVES.name, collectives.COLLECTIVES.figures

    def start(self) -> None:
        self.totals: Counter[str] = Counter(dict.fromkeys(self.figures, 0))
        self.in_whole_steps = self.totals.copy()
        for name in ops.c10d_ops():
            if kind := collectives.kind_of(name):
                patches.collective(name).wrap(self.cleanup, partial(self._called, kind))

    def read(self, reading: Reading) -> None:
        self.in_whole_steps = self.totals.copy()

    def finish(self, steps: int) -> Measured:
        return Measured(cost={name: total / steps for name, total in self.in_whole_steps.items()})

    def _called(self, kind: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.observer.step.steady:
            sizes = (sum(map(size, tensors([each]))) for each in args)
            place = self.observer.lines, frames.user_stack(sys._getframe())
            self.observer.attempt(self, collectives.add, self.totals, *place, kind, sizes, 1)
        return original(*args, **kwargs)

"""The compiles of Triton kernels in the steady steps, whether or not the disk had their code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.model.counts import Reading
from torchgate.model.snapshot import Clue
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import names, patches

_ADVICE = "Triton compiles again for each new value of a tl.constexpr argument, or a new dtype."


class TritonCompiles(Probe):
    """Inductor's kernels are left to Dynamo's count."""

    name = "triton"
    figures = {"compiles": 1}

    def start(self) -> None:
        self.total = 0
        self.lines: dict[Stack, None] = {}
        patches.TRITON_KERNEL_MADE.wrap_on_import(self.cleanup, self._made)

    def read(self, reading: Reading) -> None:
        if self.observer.step.steady:
            reading.counts["compiles"] = self.total

    def finish(self, steps: int) -> Measured:
        clues = (Clue("compiles", _ADVICE, frames.locations(stack, 3)) for stack in self.lines)
        return Measured(clues=tuple(clues)[:3])

    def _made(self, make: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        make(*arguments, **keywords)
        if self.observer.step.steady and _is_in_launch(sys._getframe()):
            self.total += 1
            self.lines[(*frames.user_stack(sys._getframe()),)] = None  # Without Triton's own line.


def _is_in_launch(frame: FrameType | None) -> bool:
    while frame and not names.TRITON_RUN.has(frame.f_code):
        frame = frame.f_back
    return frame is not None

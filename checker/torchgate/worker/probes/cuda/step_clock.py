"""Makes CUDA's event timers, and the program's clocks, follow the estimate."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from torchgate.analysis import gpu_time
from torchgate.estimate import timeline
from torchgate.trace.trace import Segment
from torchgate.worker.lines import frames
from torchgate.worker.lines.following import Unwatched
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.common.step_clock import StepClock
from torchgate.worker.probes.probe import Step
from torchgate.worker.simulate import virtual
from torchgate.worker.simulate.gpu.native import gpu
from torchgate.worker.torch_api import patches


class GpuClock(StepClock):
    """Between two events, each call of CUDA takes an equal share of a step."""

    needs = (Recorder,)

    def start(self) -> None:
        super().start()
        self.recorded: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self.began = self.calls = 0
        patches.EVENT_CALLS["record"].wrap(self.cleanup, self._record, from_dynamo=True)
        patches.EVENT_CALLS["elapsed_time"].wrap(self.cleanup, self._elapsed, from_dynamo=True)

    def begin(self, step: Step) -> None:
        self.began = gpu().calls.value

    def keep(self, step: Step) -> None:
        self.calls = gpu().calls.value - self.began
        self.positions = self.observer.probe(Recorder).trace.steps[-1]

    def estimate(self) -> float:
        segment = Segment(self.observer.probe(Recorder).trace, [self.positions])
        (events,) = gpu_time.steps_of(segment, virtual.chip(), {})
        return timeline.step_time(events)

    def _record(self, record: Callable[..., None], event: Any, *more: Any, **named: Any) -> None:
        record(event, *more, **named)
        self.recorded[event] = gpu().calls.value

    def _elapsed(self, elapsed: Callable[..., float], start: Any, end_event: Any) -> float:
        """An autotuner gets the stand-in's constant, and so takes its first choice."""
        constant, caller = elapsed(start, end_event), sys._getframe()
        while caller.f_back and caller.f_code.co_filename.startswith(frames.OWN):
            caller = caller.f_back
        file = caller.f_code.co_filename
        is_programs = frames.is_user(file) or frames.library_path(file).partition("/")[0] not in (
            "",
            "triton",
        )
        if not (
            is_programs and self.calls and start in self.recorded and end_event in self.recorded
        ):
            return constant
        with Unwatched():
            calls = self.recorded[end_event] - self.recorded[start]
            return 1000 * self.seconds() * calls / self.calls

"""Has a virtual GPU's trace priced for its chip."""

from __future__ import annotations

from torchgate.analysis import estimates, gpu_time
from torchgate.analysis.base import Analysis, Lines, Measured
from torchgate.estimate import REVISION, timeline
from torchgate.estimate.events import Event
from torchgate.trace.entries import Trace
from torchgate.worker.simulate import virtual


def _steps(trace: Trace) -> list[list[Event]]:
    return gpu_time.steps_of(trace, virtual.chip(), virtual.workload().ranks or 1)


def _in_full(trace: Trace, lines: Lines) -> Measured:
    whole_timeline = virtual.workload().whole_timeline
    return estimates.estimated(_steps(trace), lines, virtual.chip().flops, whole_timeline)


def _time_alone(trace: Trace, _: Lines) -> Measured:
    (events,) = _steps(trace)
    return Measured(cost={"step_time": timeline.step_time(events)})


STEP_TIME = Analysis("estimate", estimates.FIGURES, _in_full)
PHASE_TIME = Analysis("estimate", {"step_time": REVISION}, _time_alone)

"""Marks one run of a phase in the trace, and says how long that is expected to take here."""

from __future__ import annotations

import math
from collections import Counter

from torchgate.analysis import phases
from torchgate.analysis.work import work_in
from torchgate.model.fields import Number
from torchgate.model.targets import runs_on_the_cpu
from torchgate.model.units import amount
from torchgate.model.workload import Workload
from torchgate.trace.lines import LineCosts
from torchgate.trace.trace import Segment
from torchgate.worker.errors import UserError
from torchgate.worker.passes.observer import Observer
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.xla.xla_counters import CounterSource

# A virtual chip's checkpoint would take real memory and disk.
MAX_CHECKPOINT = 4 << 30
# Round figures for a small runner, in seconds. Budgets are spent by counts, so that two runs of
# the same code stop at the same point.
_OP_SEEN_BY_PYTHON, _PLAIN_OP, _CALL, _COMPILE = 200e-6, 30e-6, 2e-6, 0.2
_FLOP_ON_A_CPU, _FLOP_ON_A_CHIP = 2e-11, 1e-13


class Pace:
    def __init__(self, workload: Workload, target: str) -> None:
        has_data = not (workload.chip or workload.shapes_only)
        self.may_download = MAX_CHECKPOINT if workload.chip else math.inf
        self.flop = has_data * (_FLOP_ON_A_CPU if runs_on_the_cpu(target) else _FLOP_ON_A_CHIP)
        self.counted_op = (
            _PLAIN_OP if workload.chip and not workload.chip.tpu else _OP_SEEN_BY_PYTHON
        )

    def uncounted(self, cost: Counter[str], calls: Number = 0) -> float:
        return cost["ops"] * _PLAIN_OP + cost["flops"] * self.flop + calls * _CALL


class Meter:
    def __init__(self, observer: Observer, pace: Pace, left: float) -> None:
        """`left` is the part of the budget that it may use, in seconds."""
        self.observer, self.pace, self.left = observer, pace, left
        self.recorder, self.counters = observer.probe(Recorder), observer.find(CounterSource)
        observer.backend.wait()
        observer.tell("begin_phase")
        self.start = self.position = self.recorder.mark()
        self.compiled = self._compiles()
        self.seconds = self.downloaded = 0.0

    def reason_to_stop(self, saving: int = 0) -> str:
        """`saving` is the size of a storage that is about to be read from the chip."""
        if saving or self.recorder.backlog(self.position) > self.recorder.FEW_ENTRIES:
            self._catch_up()
        if self.downloaded + saving > self.pace.may_download:
            return f"it reads more than {amount(MAX_CHECKPOINT, 'bytes')} from the chip"
        return "it takes more than phase_budget" * (self.seconds > self.left)

    def finish(self) -> tuple[range, Counter[str], Counter[str]]:
        """Its positions in the trace, the counts there, and those that only the device gives."""
        self.observer.backend.wait()
        self._catch_up()
        self.observer.tell("end_phase", live := Counter[str]())
        for kind, reason in self.observer.failures.items():
            if kind.serves_phases:
                raise UserError(
                    f"could not be counted, since the {kind.name} probe failed: {reason}"
                )
        run = range(self.start, self.position)
        self.recorder.describe_stacks()
        return run, phases.counts(Segment(self.recorder.trace, [run]), LineCosts()), live

    def _catch_up(self) -> None:
        since, self.position = self.position, self.recorder.mark()
        work = work_in(self.recorder.trace, range(since, self.position))
        compiled, self.compiled = self.compiled, self._compiles()
        self.seconds += work.ops.total() * self.pace.counted_op + work.flops * self.pace.flop
        self.seconds += (self.compiled - compiled) * _COMPILE
        self.downloaded += work.downloaded

    def _compiles(self) -> int:
        return self.counters.counter("UncachedCompile") if self.counters else 0

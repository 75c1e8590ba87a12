"""Has a virtual TPU's steps and phases estimated, from their programs and the host's counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from torchgate.analysis import estimates
from torchgate.analysis.base import Measured
from torchgate.estimate import timeline
from torchgate.estimate.events import Event
from torchgate.estimate.tpu import step as tpu_step
from torchgate.model.counts import FROM_METRICS
from torchgate.model.phases import CERTAIN_MEMORY
from torchgate.trace import op_names
from torchgate.virtual.xla import log
from torchgate.worker.lines import frames
from torchgate.worker.probes.common.step_clock import StepClock
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.probes.tpu.executions import Execution, Executions
from torchgate.worker.probes.xla.xla_counters import CounterSource
from torchgate.worker.simulate import virtual
from torchgate.worker.torch_api import names


class _Timed(Probe):
    name = "estimate"
    needs = (Executions, CounterSource)

    def counts(self) -> tuple[float, float, float]:
        """The ops that have been traced so far, the uploads, and their bytes."""
        source = self.observer.probe(CounterSource)
        lowered = (each for each in source.counters().items() if each[0].startswith("xla::"))
        traced = sum(count for name, count in lowered if name not in op_names.XLA_UPLOADING)
        uploads = (FROM_METRICS[name] for name in ("transfers_to_device", "bytes_to_device"))
        count, size = (source.metric(metric)[part] for metric, part in uploads)
        return traced, count, size


class StepTime(_Timed):
    figures = estimates.FIGURES

    def start_steady(self) -> None:
        self.totals = [self.counts()]

    def end(self, step: Step) -> None:
        if step.steady:
            self.totals[1:] = [self.counts()]

    def finish(self, steps: int) -> Measured:
        counts, lines = (
            [(b - a) / steps for a, b in zip(*self.totals, strict=True)],
            self.observer.lines,
        )
        calls, done = sum(lines.python_calls.values()), self.observer.probe(Executions).with_reads
        return estimates.estimated(
            [_events(each, counts, calls) for each in done],
            *(lines, frames.locate, _chips() * virtual.chip().flops),
            virtual.workload().whole_timeline,
        )


class PhaseTime(_Timed):
    serves_phases = True

    def begin_phase(self) -> None:
        self.logged = self.observer.probe(Executions).read_log()
        self.before, self.first = self.counts(), len(self.logged)

    def end_phase(self, cost: Counter[str]) -> None:
        executions = self.observer.probe(Executions)
        later = () if executions.read_log() is self.logged else executions.logged
        done = (
            each.size if isinstance(each, log.Read) else executions.execution(each, 0)
            for each in (*self.logged[self.first :], *later)
        )
        counts = [b - a for a, b in zip(self.before, self.counts(), strict=True)]
        cost["time"] += timeline.step_time(_events(done, counts, 0))  # type: ignore[assignment]
        if ran := executions.with_buffers((*self.logged[self.first :], *later)):
            cost["device_memory"] = max(each.peak for each in ran)
            cost[CERTAIN_MEMORY] = max(each.buffers + each.estimate.new_results for each in ran)


class TpuClock(_Timed, StepClock):
    name = StepClock.name

    def begin(self, step: Step) -> None:
        self.began = self.counts()

    def keep(self, step: Step) -> None:
        self.done = self.observer.probe(Executions).latest
        self.rises = [b - a for a, b in zip(self.began, self.counts(), strict=True)]

    def estimate(self) -> float:
        execution = self.observer.probe(Executions).execution
        done = (e.size if isinstance(e, log.Read) else execution(e, 0) for e in self.done)
        return timeline.step_time(_events(done, self.rises, 0))


def _chips() -> int:
    tpu = virtual.chip().tpu
    return tpu.chips if tpu and names.XLA_IS_SPMD() else 1


def _events(done: Iterable[Execution | int], counts: Sequence[float], calls: int) -> list[Event]:
    work = tpu_step.HostWork(counts[0], calls, counts[1], counts[2])
    return tpu_step.events([e if isinstance(e, int) else e.estimate for e in done], work, _chips())

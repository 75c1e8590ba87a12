"""Has a virtual TPU's steps estimated, from their programs and the host's counts."""

from __future__ import annotations

from torchgate.analysis import estimates
from torchgate.analysis.base import Measured
from torchgate.estimate.tpu import step as tpu_step
from torchgate.model.counts import Reading
from torchgate.trace import op_names
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.probes.tpu.executions import Executions
from torchgate.worker.probes.xla.xla_counters import XlaCounters
from torchgate.worker.simulate import virtual
from torchgate.worker.torch_api import names


class StepTime(Probe):
    name = "estimate"
    figures = estimates.FIGURES
    needs = (Executions, XlaCounters)

    def start_steady(self) -> None:
        self.totals = [self._counts()]

    def end(self, step: Step) -> None:
        if step.steady:
            self.totals[1:] = [self._counts()]

    def finish(self, steps: int) -> Measured:
        traced, uploads, size = ((b - a) / steps for a, b in zip(*self.totals, strict=True))
        calls = sum(self.observer.lines.python_calls.values())
        work, tpu = tpu_step.HostWork(traced, calls, uploads, size), virtual.chip().tpu
        assert tpu
        chips = tpu.chips if names.XLA_IS_SPMD() else 1
        return estimates.estimated(
            [
                tpu_step.events(
                    [e if isinstance(e, int) else e.estimate for e in done], work, chips
                )
                for done in self.observer.probe(Executions).with_reads
            ],
            self.observer.lines,
            chips * virtual.chip().flops,
            virtual.workload().whole_timeline,
        )

    def _counts(self) -> tuple[float, float, float]:
        self.observer.probe(XlaCounters).read(reading := Reading())
        lowered = (name for name in reading.counters if name.startswith("xla::"))
        traced = sum(
            reading.counters[name] for name in lowered if name not in op_names.XLA_UPLOADING
        )
        return traced, reading.counts["transfers_to_device"], reading.counts["bytes_to_device"]

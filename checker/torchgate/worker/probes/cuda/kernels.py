"""The kernels that a step runs, whether it launches each or replays a CUDA graph."""

from __future__ import annotations

from collections import Counter

from torchgate.analysis.base import Measured
from torchgate.virtual.cuda.records import Kind
from torchgate.worker.probes.cuda.log import Log
from torchgate.worker.probes.events import CudaCalls
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate.gpu.native import gpu


def _replayed(calls: CudaCalls) -> int:
    graphs = (gpu().graphs[record[4]] for record in calls.of[Kind.REPLAY])
    return sum(record[0] == Kind.KERNEL for graph in graphs for record in graph)


class Kernels(Probe):
    name = "kernels"
    figures = {"kernels": 1, "replayed_kernels": 1}
    needs = (Log,)

    def start(self) -> None:
        self.totals: Counter[str] = Counter()

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        if self.observer.step.steady:
            replayed = _replayed(calls)
            self.totals.update(
                kernels=len(calls.of[Kind.KERNEL]) + replayed, replayed_kernels=replayed
            )

    def finish(self, steps: int) -> Measured:
        return Measured(cost={name: self.totals[name] / steps for name in self.figures})


class KernelLines(Probe):
    name = "kernels"
    needs = (Log,)

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        if self.observer.step.steady:
            kernels = len(calls.of[Kind.KERNEL]) + _replayed(calls)
            self.observer.lines.add_per_step(calls.stack, "kernels", kernels)

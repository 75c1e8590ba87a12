"""NCCL's calls on a virtual GPU, each with its stream, its size and its group."""

from __future__ import annotations

from collections import Counter

from torchgate.analysis.base import Measured
from torchgate.model.snapshot import Collective
from torchgate.virtual.cuda.records import Kind
from torchgate.worker.probes.cuda.log import Log
from torchgate.worker.probes.events import CudaCalls
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate.gpu.native import gpu, text

MAX_KEPT = 100


class NcclCalls(Probe):
    name = "nccl"
    needs = (Log,)

    def start(self) -> None:
        self.calls: Counter[tuple[str, int, int, int]] = Counter()
        self.streams = {0: 0}

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        graphs = (gpu().graphs[record[4]] for record in calls.of[Kind.REPLAY])
        replayed = [each for graph in graphs for each in graph if each[0] == Kind.COLLECTIVE]
        for _, _, stream, size, ranks, call, _ in calls.of[Kind.COLLECTIVE] + replayed:
            if self.observer.step.steady:
                number = self.streams.setdefault(stream, len(self.streams))
                self.calls[text(call), ranks, number, size] += 1

    def finish(self, steps: int) -> Measured:
        largest = sorted(self.calls.items(), key=lambda each: -each[0][3] * each[1])[:MAX_KEPT]
        return Measured(
            collectives=tuple(Collective(*key, round(n / steps, 2)) for key, n in largest)
        )

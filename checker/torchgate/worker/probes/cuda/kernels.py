"""The kernels that a step runs, whether it launches each or replays a CUDA graph."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from torchgate.virtual.cuda.records import Kind
from torchgate.worker.probes.cuda.log import Log
from torchgate.worker.probes.events import CudaCalls, Op, ReplayedOp
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.simulate.gpu.native import Unobserved, gpu
from torchgate.worker.torch_api.signatures import mapped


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


class Replays(Probe):
    """Emits a graph's ops again at each replay, so that their FLOPs and bytes count."""

    name = "cuda_graphs"
    needs = (Log,)

    def start(self) -> None:
        self.captured: dict[int, list[ReplayedOp]] = {}

    def after_op(self, op: Op) -> None:
        if (graph := gpu().capturing.value) and op.touches(self.observer.device):
            fields = {name: getattr(op, name) for name in ReplayedOp.__match_args__}
            with Unobserved():
                for name in ("args", "kwargs", "inputs", "outputs", "result"):
                    fields[name] = mapped(fields[name], torch.Tensor, _on_meta)
            self.captured.setdefault(graph, []).append(ReplayedOp(**fields))

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        for record in calls.of[Kind.REPLAY] if self.observer.step.steady else ():
            for op in self.captured.get(record[4], ()):
                self.observer.emit(replace(op))


def _on_meta(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

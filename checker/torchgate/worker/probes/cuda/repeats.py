"""Finds out whether all steady steps do the same, so that tracing one of them is enough."""

from __future__ import annotations

import gc
from dataclasses import replace
from typing import Any

import torch

from torchgate.analysis.base import Measured
from torchgate.model.messages import Hints
from torchgate.virtual.cuda.records import Kind
from torchgate.worker.probes.cuda.log import Log
from torchgate.worker.probes.events import CudaCalls
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.simulate.gpu.native import gpu
from torchgate.worker.torch_api import names
from torchgate.worker.torch_api.slow_paths import SCOPED_SWITCHES

# A step of fewer ops is quick to trace, and tracing it twice also shows what it could keep.
MIN_OPS = 2000


class Repeats(Probe):
    name = "repeats"
    needs = (Log,)

    def start(self) -> None:
        self.steps: set[tuple[int, ...]] = set()
        self.kernels = self.ops = self.seen = 0

    def begin(self, step: Step) -> None:
        gpu().digest.value = gpu().ops.value = self.kernels = 0

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        self.kernels += len(calls.of[Kind.KERNEL])

    def end(self, step: Step) -> None:
        if step.steady and len(self.steps) < 2:
            self.ops, self.seen = gpu().ops.value, self.seen + 1
            nodes = _autograd_nodes() if self.ops >= MIN_OPS else 0
            self.steps.add((gpu().digest.value, self.kernels, gpu().allocations.live, nodes))

    def hint(self, hints: Hints) -> Hints:
        """A CUDA graph's ops can only be seen while it is captured."""
        alike = len(self.steps) == 1 and self.ops >= MIN_OPS and self.seen > 1
        first = -1 if gpu().graphs else self.observer.warmup if alike else 0
        # Other threads and the lines that set switches can only be followed from the start.
        from_start = gpu().other_threads.value or any(on() for on in SCOPED_SWITCHES.values())
        at_once = alike and not (gpu().graphs or hints.compiled or from_start)
        return replace(hints, steps_are_alike=alike, first_traced=first, can_trace_at_once=at_once)


class NoGrowth(Probe):
    """Steps that are alike leave nothing behind, and their work does not grow."""

    name = "growth"
    figures = {"memory_growth": 1, "op_growth": 1, "byte_growth": 1}

    def finish(self, steps: int) -> Measured:
        return Measured(cost=dict.fromkeys(self.figures, 0))


def _autograd_nodes() -> int:
    """A graph that is kept after its backward pass holds no tensor, and still grows."""
    is_tensor = {kind: issubclass(kind, torch.Tensor) for kind in set(map(type, gc.get_objects()))}
    alive = (each for each in gc.get_objects() if is_tensor.get(type(each)))
    with names.WITHOUT_FUNCTION_MODES():
        waiting = [each.grad_fn for each in alive if not names.is_view(each)]
    seen: set[Any] = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (parent for parent, _ in node.next_functions)
    return len(seen)

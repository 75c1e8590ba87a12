"""Attention that is spelled out, found by the flow of data between ops."""

from __future__ import annotations

import weakref
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.trace import op_names
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api.tensors import storage_of


class UnfusedAttention(Probe):
    """A batched product whose result goes through a softmax and into another such product."""

    name = "unfused_attention"
    figures = {"unfused_attention": 1}
    needs = (Dispatch,)

    def start(self) -> None:
        self.calls = 0
        # Scores map to None, and weights to the line of their softmax.
        self.stages: weakref.WeakKeyDictionary[Any, Stack | None] = weakref.WeakKeyDictionary()
        # The lines that call scaled_dot_product_attention, and whether they drop weights.
        self.drops: dict[Stack, bool] = {}

    def after_op(self, op: Op) -> None:
        if not self.observer.step.steady or op.is_view or op.is_free or not op.outputs:
            return
        result = op.outputs[0]
        if (
            not (self.stages or op.name in op_names.BATCHED_PRODUCTS)
            or (made := storage_of(result)) is None
        ):
            return
        stored = ((each, storage_of(each)) for each in op.inputs)
        known = [(each, own) for each, own in stored if own is not None and own in self.stages]
        if op.name in op_names.BATCHED_PRODUCTS:
            stages = (self.stages[own] for _, own in known)
            softmax = next((each for each in stages if each is not None), None)
            if softmax is None:
                self.stages[made] = None
            elif not op.backward:
                self.calls += 1
                self.observer.lines.add_per_step(softmax, "unfused_attention", 1)
                # cpu has no fused kernel with dropout, but accelerators do.
                if self.drops.get(softmax) and self.observer.device == "cpu":
                    self.observer.lines.add_per_step(softmax, "unfused_on_cpu_only", 1)
            return
        if op.name == op_names.SAFE_SOFTMAX:
            self.drops[op.stack] = False
        elif op.name in op_names.DROPOUTS and op.stack in self.drops:
            self.drops[op.stack] = True
        for tensor, own in known:
            if tensor.numel() == result.numel():
                is_softmax = op.name in op_names.SOFTMAXES
                self.stages[made] = op.stack if is_softmax else self.stages[own]

    def finish(self, steps: int) -> Measured:
        return Measured(cost={"unfused_attention": self.calls / steps})

"""Attention that runs as one fused kernel, and attention that is spelled out."""

from __future__ import annotations

import weakref
from typing import Any

from torchgate.worker.lines.frames import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.torch_api import ops
from torchgate.worker.torch_api.tensors import storage_of


class FusedAttention(Probe):
    name = "fused_attention"
    figures = {"fused_attention": 1}
    needs = (Dispatch,)
    calls = 0

    def after_op(self, op: Op) -> None:
        if self.observer.step.steady and ops.FUSED_ATTENTION.search(op.name):
            self.calls += 1

    after_replayed_op = after_op

    def finish(self, steps: int) -> Measured:
        return Measured(cost={"fused_attention": self.calls / steps})


class NonFlashAttention(Probe):
    """Fused calls that a GPU's fastest kernels do not run, as when a mask is given as a tensor."""

    name = "non_flash_attention"
    figures = {"non_flash_attention": 1}
    needs = (Dispatch,)
    calls = 0

    def after_op(self, op: Op) -> None:
        has_mask = op.name == ops.CUDNN_ATTENTION and op.args[3] is not None
        if self.observer.step.steady and (has_mask or op.name == ops.EFFICIENT_ATTENTION):
            self.calls += 1
            self.observer.lines.add_per_step(op.stack, "non_flash_attention", 1)

    after_replayed_op = after_op

    def finish(self, steps: int) -> Measured:
        return Measured(cost={"non_flash_attention": self.calls / steps})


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
            not (self.stages or op.name in ops.BATCHED_PRODUCTS)
            or (made := storage_of(result)) is None
        ):
            return
        stored = ((each, storage_of(each)) for each in op.inputs)
        known = [(each, own) for each, own in stored if own is not None and own in self.stages]
        if op.name in ops.BATCHED_PRODUCTS:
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
        if op.name == ops.SAFE_SOFTMAX:
            self.drops[op.stack] = False
        elif op.name in ops.DROPOUTS and op.stack in self.drops:
            self.drops[op.stack] = True
        for tensor, own in known:
            if tensor.numel() == result.numel():
                is_softmax = op.name in ops.SOFTMAXES
                self.stages[made] = op.stack if is_softmax else self.stages[own]

    def finish(self, steps: int) -> Measured:
        return Measured(cost={"unfused_attention": self.calls / steps})

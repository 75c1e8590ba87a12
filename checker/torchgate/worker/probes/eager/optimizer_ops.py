"""The ops of an optimizer's update, beside the number of tensors that it updates."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim import optimizer as optimizers

from torchgate.analysis.base import Measured
from torchgate.trace import op_names
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Probe, Step


class OptimizerOps(Probe):
    name = "optimizer"
    figures = {"optimizer_ops": 1, "optimizer_tensors": 1}
    needs = (Dispatch,)

    def start(self) -> None:
        self.depth = self.ops = self.tensors = 0
        for register, hook in (
            (optimizers.register_optimizer_step_pre_hook, self._before),
            (optimizers.register_optimizer_step_post_hook, self._after),
        ):
            self.cleanup.callback(register(hook).remove)

    def begin(self, step: Step) -> None:
        self.depth = 0

    def after_op(self, op: Op) -> None:
        # A closure runs the model inside the optimizer's step.
        updating = self.depth > 0 and not (op.backward or torch.is_grad_enabled() or op.compiled)
        counted = updating and op.does_work and op.name != op_names.SCALAR_READ
        if counted and self.observer.step.steady:
            self.ops += 1
            self.observer.lines.add_per_step(op.stack, "optimizer_ops", 1)

    def finish(self, steps: int) -> Measured:
        return Measured(
            cost={"optimizer_ops": self.ops / steps, "optimizer_tensors": self.tensors / steps}
        )

    def _before(self, optimizer: Any, *_: Any) -> None:
        self.depth += 1
        if self.depth == 1 and self.observer.step.steady:
            groups = optimizer.param_groups
            self.tensors += sum(each.requires_grad for group in groups for each in group["params"])

    def _after(self, *_: Any) -> None:
        self.depth = max(self.depth - 1, 0)

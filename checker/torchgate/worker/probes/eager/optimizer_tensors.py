"""The number of tensors that each of an optimizer's steps updates."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from torchgate.worker.lines.following import Unwatched
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import optimizers
from torchgate.worker.torch_api.patching import never_compiled


class OptimizerTensors(Probe):
    name = "optimizer"

    def start(self) -> None:
        self.cleanup.callback(register_optimizer_step_pre_hook(never_compiled(self._before)).remove)

    def _before(self, optimizer: Any, *_: Any) -> None:
        if torch.compiler.is_dynamo_compiling():
            return
        with Unwatched():
            if not optimizers.is_wrapped():
                updated = (each for group in optimizer.param_groups for each in group["params"])
                self.observer.tally((), "optimizer_tensors", sum(e.requires_grad for e in updated))

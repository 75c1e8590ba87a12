"""Adds the ops that a dispatch mode sees to the trace."""

from __future__ import annotations

import torch

from torchgate.trace import entries
from torchgate.worker.probes.common.calls import Calls
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.common.origins import Origins
from torchgate.worker.probes.common.recipes import Recipes
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Probe


class OpRecorder(Probe):
    name = "ops"
    needs = (Recorder, Dispatch, Origins)
    serves_phases = True

    def start(self) -> None:
        self.recorder, self.origins = self.observer.probe(Recorder), self.observer.probe(Origins)
        self.calls, self.recipes = Calls(self.recorder.trace), Recipes()

    def after_op(self, op: Op) -> None:
        in_step = self.observer.step.index >= 0
        entry = entries.Op(
            *(
                self.calls.of(op),
                op.stack,
                op.backward,
                op.in_other_thread,
                torch.is_grad_enabled(),
            ),
            *op.place[1:],
            tuple([made.first if (made := self.origins.of(each)) else None for each in op.inputs]),
            self.recipes.of(op) if in_step else 0,
        )
        self.recorder.add(entry)

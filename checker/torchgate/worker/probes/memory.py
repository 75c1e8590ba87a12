"""Peak bytes in live tensors on an eager device, and the lines that held them at the peak.

Following storages gives the same figure on every device, whatever its allocator caches.
"""

from __future__ import annotations

import weakref
from collections import Counter
from typing import Any

import torch

from torchgate.worker.frames import Stack
from torchgate.worker.line_costs import Naming
from torchgate.worker.op import Op
from torchgate.worker.probes.dispatch import Dispatch
from torchgate.worker.probes.probe import Measured, Probe


class Memory(Probe):
    """Revision 1 left out the tensors of threads that the workload starts."""

    name = "memory"
    figures = {"peak_memory": 2}
    needs = (Dispatch,)

    def start(self) -> None:
        # An entry goes when its storage does, before another can have the same id.
        self.storages: dict[int, tuple[Stack, int, bool, Any]] = {}
        self.by_stack: Counter[Stack] = Counter()
        self.live = 0
        self.peak = 0
        self.at_peak: dict[Stack, int] | None = {}
        self.first_live = self.first_peak = 0

    def start_steady(self) -> None:
        self.peak, self.at_peak, self.first_peak = self.live, None, self.first_live

    def after_op(self, op: Op) -> None:
        for tensor in op.outputs:
            plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
            if plain and tensor.device.type == self.watch.device and tensor.layout == torch.strided:
                self._hold(tensor.untyped_storage(), op)
        if self.watch.step.steady:
            self.first_peak = max(self.first_peak, self.first_live)
        if self.watch.step.steady and self.live > self.peak:
            self.peak, self.at_peak = self.live, None

    def finish(self, steps: int) -> Measured:
        for stack, held in dict(self.by_stack if self.at_peak is None else self.at_peak).items():
            if held:
                self.watch.lines.add(stack, "peak_memory", held)
                self.watch.lines.name(stack, "set-up", Naming.SET_UP)
        return Measured(
            cost={"peak_memory": self.peak}, earlier={"1": {"peak_memory": self.first_peak}}
        )

    def _hold(self, storage: Any, op: Op) -> None:
        key = id(storage)
        if key not in self.storages:
            held = storage.nbytes()
            self.storages[key] = (
                op.stack,
                held,
                op.newly_seen,
                weakref.ref(storage, lambda _: self._free(key)),
            )
            self.by_stack[op.stack] += held
            self.first_live += 0 if op.newly_seen else held
            self.live += held

    def _free(self, key: int) -> None:
        # The lines are copied when a peak ends, not on each allocation that leads up to it.
        if self.at_peak is None:
            self.at_peak = dict(self.by_stack)
        stack, held, newly_seen, _ = self.storages.pop(key)
        self.first_live -= 0 if newly_seen else held
        self.by_stack[stack] -= held
        self.live -= held

"""Peak bytes in live tensors on an eager device, and the lines that held them at the peak."""

from __future__ import annotations

from torchgate.analysis.base import Measured, Naming
from torchgate.model.samples import peaks
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.eager.storages import Storages
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Probe, Step


class Memory(Probe):
    name = "memory"
    figures = {"peak_memory": 2}
    needs = (Storages,)

    def start(self) -> None:
        self.storages = self.observer.probe(Storages)
        self.storages.before_shrinking = self._copy_lines
        self.peak = 0
        self.at_peak: dict[Stack, int] | None = {}
        # After each op of this step, and of the last step that reached the peak.
        self.levels: list[int] = []
        self.timeline: tuple[int, ...] = ()

    def start_steady(self) -> None:
        self.peak, self.at_peak = self.storages.live, None

    def after_op(self, op: Op) -> None:
        if self.observer.step.steady:
            self.levels.append(self.storages.live)
            if self.storages.live > self.peak:
                self.peak, self.at_peak = self.storages.live, None

    def end(self, step: Step) -> None:
        if max(self.levels, default=0) >= max(self.timeline, default=1):
            self.timeline = peaks(self.levels)
        self.levels.clear()

    def before_sync(self) -> None:
        self._copy_lines()

    def finish(self, steps: int) -> Measured:
        for stack, held in (self.at_peak or {}).items():
            if held:
                self.observer.lines.add(stack, "peak_memory", held)
                self.observer.lines.name(stack, "set-up", Naming.SET_UP)
        return Measured(cost={"peak_memory": self.peak}, memory=self.timeline)

    def _copy_lines(self) -> None:
        """When a peak ends, and not on each allocation that leads up to it."""
        if self.at_peak is None:
            self.at_peak = dict(self.storages.by_stack)

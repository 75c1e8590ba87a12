"""What torch's own allocator holds on a virtual GPU, and which lines asked for it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import torch

from torchgate.analysis.base import Measured, Naming
from torchgate.model.messages import Hints
from torchgate.model.samples import peaks
from torchgate.model.snapshot import Fit
from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda.records import Kind
from torchgate.worker.lines import frames
from torchgate.worker.probes.cuda.log import Log
from torchgate.worker.probes.events import CudaCalls
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.simulate.gpu.native import gpu


class DeviceMemory(Probe):
    name = "memory"
    figures = dict.fromkeys(("device_memory", "reserved_memory", "peak_memory"), 1)
    needs = (Log,)

    def start(self) -> None:
        self.allocations = gpu().allocations
        self.cost: Counter[str] = Counter()

    def start_steady(self) -> None:
        self.highest = self.allocations.peak, self.allocations.at_peak
        self.allocations.start_peak()
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        # A program may find its batch size by running out of memory, but not in its steady steps.
        self.recovered = gpu().seen.pop(Kind.OUT_OF_MEMORY, None) is not None

    def end(self, step: Step) -> None:
        """torch's own peak includes its rounding of blocks, but the program may have reset it."""
        if step.steady:
            own = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0
            peak, reserved = self.allocations.peak, self.allocations.most_reserved
            self.cost |= Counter(
                device_memory=max(own, peak), reserved_memory=reserved, peak_memory=peak
            )
            if peak >= self.highest[0]:
                self.highest = peak, self.allocations.at_peak

    def hint(self, hints: Hints) -> Hints:
        return replace(hints, meets_memory_limit=self.recovered)

    def finish(self, steps: int) -> Measured:
        capacity = torch.cuda.get_device_properties(0).total_memory
        return Measured(
            cost={name: self.cost[name] for name in self.figures},
            fit=Fit(capacity, self.highest[0], frames.largest(self.highest[1])),
        )


class MemoryLines(Probe):
    """The lines whose allocations are alive at the steady steps' peak."""

    name = "memory"
    needs = (Log,)

    def start(self) -> None:
        self.allocations = gpu().allocations
        self.at_peak: dict[Stack, int] = {}
        self.levels: list[int] = []
        self.timeline: tuple[int, ...] = ()

    def start_steady(self) -> None:
        self.allocations.start_peak()

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        if self.observer.step.steady:
            self.levels.append(self.allocations.live)

    def end(self, step: Step) -> None:
        self.at_peak = self.allocations.at_peak
        if max(self.levels, default=0) >= max(self.timeline, default=1):
            self.timeline = peaks(self.levels)
        self.levels.clear()

    def finish(self, steps: int) -> Measured:
        for stack, held in self.at_peak.items():
            if held:
                self.observer.lines.add(stack, "peak_memory", held)
                self.observer.lines.name(stack, "set-up", Naming.SET_UP)
        return Measured(memory=self.timeline)

"""What torch's own allocator holds on a virtual GPU, and which lines asked for it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import torch

from torchgate.model.messages import Hints
from torchgate.model.samples import peaks
from torchgate.model.snapshot import Fit, Location
from torchgate.model.units import amount
from torchgate.virtual.cuda.records import Kind
from torchgate.worker.lines import frames
from torchgate.worker.lines.frames import Stack
from torchgate.worker.lines.line_costs import Naming
from torchgate.worker.probes.cuda.log import Log
from torchgate.worker.probes.events import CudaCalls
from torchgate.worker.probes.probe import Measured, Probe, Step
from torchgate.worker.simulate.gpu.native import gpu

MAX_LARGEST = 5
_ALLOCATE, _FREE = int(Kind.ALLOCATE), int(Kind.FREE)


class DeviceMemory(Probe):
    name = "memory"
    figures = dict.fromkeys(("device_memory", "reserved_memory", "peak_memory"), 1)
    needs = (Log,)

    def start(self) -> None:
        self.live = self.reserved = 0
        self.peak = self.most_reserved = self.before_steady = 0
        self.cost: Counter[str] = Counter()

    def start_steady(self) -> None:
        self.before_steady, self.peak, self.most_reserved = self.peak, self.live, self.reserved
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        # A program may find its batch size by running out of memory, but not in its steady steps.
        self.recovered = gpu().seen.pop(Kind.OUT_OF_MEMORY, None) is not None

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        live, peak = self.live, self.peak
        for kind, _, _, size, total, _, _ in calls.records:
            if kind == _FREE:
                live -= size
            elif kind == _ALLOCATE:
                peak = max(peak, live := live + size)
            elif kind in (Kind.RESERVE, Kind.RELEASE):
                self.reserved, self.most_reserved = total, max(self.most_reserved, total)
        self.live, self.peak = live, peak

    def end(self, step: Step) -> None:
        """torch's own peak includes its rounding of blocks, but the program may have reset it."""
        if step.steady:
            own = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0
            self.cost |= Counter(
                device_memory=max(own, self.peak),
                reserved_memory=self.most_reserved,
                peak_memory=self.peak,
            )

    def hint(self, hints: Hints) -> Hints:
        return replace(hints, meets_memory_limit=self.recovered)

    def finish(self, steps: int) -> Measured:
        capacity = torch.cuda.get_device_properties(0).total_memory
        return Measured(
            cost={name: self.cost[name] for name in self.figures},
            fit=Fit(capacity, max(self.before_steady, self.cost["peak_memory"])),
        )


class MemoryLines(Probe):
    """The lines whose allocations are alive at the steady steps' peak, and at the whole run's."""

    name = "memory"
    needs = (Log,)

    def start(self) -> None:
        self.owners: dict[int, Stack] = {}
        self.by_stack: Counter[Stack] = Counter()
        self.live = self.peak = 0
        # None until the peak has ended.
        self.at_peak: dict[Stack, int] | None = {}
        self.before_steady: dict[Stack, int] = {}
        self.levels: list[int] = []
        self.timeline: tuple[int, ...] = ()

    def start_steady(self) -> None:
        self.before_steady = self._at_peak()
        self.peak, self.at_peak = self.live, None

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        for kind, _, _, size, address, _, _ in calls.records:
            if kind == _ALLOCATE:
                self.owners[address] = calls.stack
                self.by_stack[calls.stack] += size
                self.live += size
                if self.live > self.peak:
                    self.peak, self.at_peak = self.live, None
                if self.observer.step.steady:
                    self.levels.append(self.live)
            elif kind == _FREE:
                self.at_peak = self._at_peak()
                self.by_stack[self.owners.pop(address)] -= size
                self.live -= size

    def end(self, step: Step) -> None:
        if max(self.levels, default=0) >= max(self.timeline, default=1):
            self.timeline = peaks(self.levels)
        self.levels.clear()

    def finish(self, steps: int) -> Measured:
        for stack, held in self._at_peak().items():
            if held:
                self.observer.lines.add(stack, "peak_memory", held)
                self.observer.lines.name(stack, "set-up", Naming.SET_UP)
        highest = max(self._at_peak(), self.before_steady, key=lambda each: sum(each.values()))
        return Measured(memory=self.timeline, fit=Fit(0, 0, _largest(highest)))

    def _at_peak(self) -> dict[Stack, int]:
        return dict(self.by_stack) if self.at_peak is None else self.at_peak


def _largest(by_stack: dict[Stack, int]) -> tuple[Location, ...]:
    by_line: Counter[frames.Frame] = Counter()
    for stack, held in by_stack.items():
        by_line.update(dict.fromkeys(stack[:1], held))
    return tuple(
        frames.location(frame, f"{amount(held, 'bytes')} allocated at")
        for frame, held in (+by_line).most_common(MAX_LARGEST)
    )

"""The most that a steady step needs on one chip, and the lines that hold it then."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.fields import Number
from torchgate.model.samples import peaks
from torchgate.model.snapshot import Clue
from torchgate.model.units import amount
from torchgate.virtual.cost import Buffer
from torchgate.virtual.overflow import Allocation
from torchgate.worker import frames, source
from torchgate.worker.probes.probe import Measured, Probe, Step
from torchgate.worker.probes.tpu_costs import estimate_of
from torchgate.worker.probes.tpu_programs import Programs, Run

MAX_CLUES = 3


class TpuMemory(Probe):
    name = "device_memory"
    figures = {"device_memory": 1, "device_capacity": 1, "resident_memory": 1}
    needs = (Programs,)

    def start(self) -> None:
        self.programs = self.watch.probe(Programs)
        self.resident = self.most_live = 0

    def end(self, step: Step) -> None:
        if step.steady and not self.programs.broke_down:
            totals = self.programs.tpu.journal.totals()
            self.resident = max(self.resident, totals.live_bytes)
            self.most_live = totals.most_live_bytes

    def finish(self, steps: int) -> Measured:
        (peak, run), capacity = self.programs.peak, self.programs.tpu.slice.capacity
        cost: dict[str, Number] = {
            "device_memory": max(peak, self.most_live),
            "device_capacity": capacity,
            "resident_memory": self.resident or (run.program.memory.arguments if run else 0),
        }
        if self.programs.startup_peak > capacity:
            cost["startup_memory"] = self.programs.startup_peak
        together = sum(each.program.peak * n for each, n in self.programs.steady.items()) / steps
        if together > peak:
            cost["joined_memory"] = together
        if run is None:
            return Measured(cost=cost)
        timeline = _timeline(run, peak)
        # A front end's own small program, such as a copy, may come at the peak and have no lines.
        others = sorted(self.programs.steady, key=lambda each: -each.program.peak)
        run = next(filter(_has_lines, (run, *others)), run)
        buffers = _largest_first(run)
        for buffer in buffers:
            self.watch.lines.add(run.stack_of(buffer.op_name), "device_memory", buffer.bytes)
        large = [each for each in buffers[:MAX_CLUES] if each.bytes * 20 >= buffers[0].bytes]
        named = large if cost["device_memory"] > capacity else ()
        clues = tuple(_clue(run, buffer) for buffer in named)
        return Measured(cost=cost, clues=clues, memory=timeline)


def _has_lines(run: Run) -> bool:
    return any(run.stack_of(buffer.op_name) for buffer in _largest_first(run))


def _timeline(run: Run, peak: int) -> tuple[int, ...]:
    """The program's buffers, above the rest of its peak. A single op has no course to show."""
    if run.launched_at or run.program.basis != "chip":
        return ()
    found = estimate_of(run.program)
    return tuple(max(each + peak - found.peak_bytes, 0) for each in peaks(found.live_bytes))


def _largest_first(run: Run) -> Sequence[Buffer | Allocation]:
    overflow = run.program.overflow
    if overflow and run.program.basis != "chip":
        return overflow.largest
    return estimate_of(run.program).peak_buffers


def _clue(run: Run, buffer: Buffer | Allocation) -> Clue:
    stack = run.stack_of(buffer.op_name)
    sized = source.sized_at(stack[0]) if stack else []
    places = (
        *frames.locations(stack, 1),
        *(frames.location(f, "with a size from") for f in sized),
    )
    text = f"Among the largest allocations: {buffer.shape}, {amount(buffer.bytes, 'bytes')}."
    return Clue("over_capacity", text, places)

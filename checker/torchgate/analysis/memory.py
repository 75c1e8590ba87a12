"""Peaks of memory, and the lines that held it then."""

from __future__ import annotations

from collections import Counter
from functools import partial

from torchgate.analysis.base import Analysis, Measured
from torchgate.model.chips import Chip
from torchgate.model.samples import peaks
from torchgate.model.snapshot import Fit
from torchgate.trace import stacks
from torchgate.trace.entries import ALLOCATOR_PEAK, Allocation, Direct, Op, Tally
from torchgate.trace.lines import LineCosts, Naming
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Segment, Trace
from torchgate.virtual.cuda.records import Kind


def held_by_line(trace: Trace, positions: range) -> Counter[Stack]:
    """What each line has allocated at these positions, less what it has freed."""
    held: Counter[Stack] = Counter()
    for number, times in trace.count(positions).items():
        if isinstance(entry := trace.entries[number], Allocation) and not entry.is_reserved:
            held[entry.stack] += times * entry.size
    return held


def _highest(trace: Trace, positions: range) -> tuple[int, int]:
    """The most bytes in tensors, and the first position at which there are so many."""
    levels = trace.allocated[positions.start : positions.stop + 1]
    return (most := max(levels)), positions.start + levels.index(most)


def _peak(segment: Segment, lines: LineCosts) -> Measured:
    trace = segment.trace
    step = max(segment.steps, key=lambda each: _highest(trace, each)[0])
    peak, position = _highest(trace, step)
    for stack, held in (+held_by_line(trace, range(position))).items():
        lines.add(stack, "peak_memory", held)
        lines.name(stack, "set-up", Naming.SET_UP)
    levels = trace.allocated[step.start : step.stop + 1]
    return Measured(cost={"peak_memory": peak}, memory=peaks(levels))


def device_memory(segment: Segment) -> int:
    """torch's own peak includes its rounding of blocks, but the program may have reset it."""
    own = (tally.amount for tally, _ in segment.tallies(ALLOCATOR_PEAK))
    return max([*own, *(_highest(segment.trace, step)[0] for step in segment.steps)])


def _on_a_gpu(chip: Chip, segment: Segment, lines: LineCosts) -> Measured:
    """The job must fit in its set-up and its phases too."""
    trace, measured = segment.trace, _peak(segment, lines)
    measured.cost["device_memory"] = device_memory(segment)
    measured.cost["reserved_memory"] = max(
        max(trace.reserved[step.start : step.stop + 1]) for step in segment.steps
    )
    runs = [*segment.steps, range(segment.steps[-1].stop), *(r for e in trace.phases for r in e)]
    needed, position = max((_highest(trace, each) for each in runs), key=lambda each: each[0])
    largest = stacks.largest(held_by_line(trace, range(position)), trace.locate)
    calls = (e for each in trace.entries if isinstance(each, Op | Direct) for e in each.cuda)
    groups = {(e.detail, e.local) for e in calls if e.kind == Kind.COLLECTIVE and e.detail > 1}
    measured.fit = Fit(chip.capacity(len(groups)), needed, largest)
    return measured


def _saved(segment: Segment, lines: LineCosts) -> Measured:
    """A step's tallies are the lines' shares of its own peak."""
    steps = []
    for counted in segment.by_step:
        own = (segment.trace.entries[number] for number in counted)
        steps.append([e for e in own if isinstance(e, Tally) and e.figure == "saved_bytes"])
    highest = max(steps, key=lambda tallies: sum(each.amount for each in tallies))
    for tally in highest:
        lines.add(tally.stack, tally.figure, tally.amount)
    return Measured(cost={"saved_bytes": sum(each.amount for each in highest)})


def gpu_memory(chip: Chip) -> Analysis:
    figures = dict.fromkeys(("device_memory", "reserved_memory", "peak_memory"), 1)
    return Analysis("memory", figures, partial(_on_a_gpu, chip))


PEAK_MEMORY = Analysis("memory", {"peak_memory": 2}, _peak, ("ops", "storages"))
SAVED = Analysis("autograd", {"saved_bytes": 1}, _saved, ("ops", "storages", "autograd"))

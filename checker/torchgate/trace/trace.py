"""A trace is all that one run did, in order. A segment is some steps of it, or one phase."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from torchgate.model.snapshot import Location
from torchgate.trace import stacks
from torchgate.trace.entries import Allocation, CompiledCall, Direct, Entry, Op, Tally
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Frame, Stack
from torchgate.virtual.cuda.records import Kind


class Source(NamedTuple):
    at: Location
    # Lines that cost nothing themselves, such as its loop, by how they relate to it.
    related: dict[str, Location]


@dataclass
class Trace:
    device: str
    # Each distinct entry once, so that it is analysed once. `order` holds their numbers.
    entries: list[Entry] = field(default_factory=list)
    order: array[int] = field(default_factory=lambda: array("I"))
    # The positions in `order` of each watched step, and of each run of each phase.
    steps: list[range] = field(default_factory=list)
    phases: list[list[range]] = field(default_factory=list)
    # The numbers of the steps that are judged.
    steady: range = range(0)
    sources: dict[Frame, Source] = field(default_factory=dict)
    # What the probes that need the live process have charged to each line.
    lines: LineCosts = field(default_factory=LineCosts)
    # What a FLOP formula raised. Its call was recorded without FLOPs.
    formula_error: str = ""
    # The size of the job of which it is rank 0.
    ranks: int = 1

    def locate(self, frame: Frame) -> Location:
        return self.sources[frame].at

    def locations(self, stack: Stack, most: int) -> tuple[Location, ...]:
        return stacks.locations(stack, most, self.locate)

    def count(self, positions: range) -> Counter[int]:
        """How often each entry's number occurs, in the order in which they first do."""
        return Counter(self.order[positions.start : positions.stop])

    @cached_property
    def allocated(self) -> array[int]:
        """The bytes in tensors before each position. The trace must be whole."""
        return self._levels(is_reserved=False)

    @cached_property
    def reserved(self) -> array[int]:
        return self._levels(is_reserved=True)

    def _levels(self, is_reserved: bool) -> array[int]:
        sizes = [
            each.size if isinstance(each, Allocation) and each.is_reserved == is_reserved else 0
            for each in self.entries
        ]
        return array("q", accumulate(map(sizes.__getitem__, self.order), initial=0))


class Segment:
    """Its figures are averages over its `steps`, which are positions in the trace."""

    def __init__(self, trace: Trace, steps: Sequence[range]) -> None:
        self.trace, self.steps, self.device = trace, steps, trace.device

    @cached_property
    def by_step(self) -> list[Counter[int]]:
        return [self.trace.count(each) for each in self.steps]

    @cached_property
    def counted(self) -> list[tuple[Entry, int]]:
        """Each entry, and how often it occurs."""
        total: Counter[int] = Counter()
        for each in self.by_step:
            total.update(each)
        return [(self.trace.entries[number], times) for number, times in total.items()]

    @cached_property
    def executed(self) -> list[tuple[Op, int]]:
        """The dispatched ops, and those that CUDA graphs ran again."""
        replayed = (
            (
                op._replace(in_generated_code=replay.in_generated_code, in_captured_graph=False),
                n * m,
            )
            for replay, graph, m in self.replays()
            for op, n in self.captured[graph]
            if isinstance(op, Op) and op.call.touches(self.device)
        )
        return [*((op, n) for op, n in self.counted if isinstance(op, Op)), *replayed]

    def as_written(self, replayed: bool = True) -> Iterator[tuple[Op, int]]:
        """The ops, with those that Inductor was given in place of those that its code calls."""
        for entry, times in self.executed if replayed else self.counted:
            if isinstance(entry, Op) and not entry.in_generated_code:
                yield entry, times
        for entry, times in self.counted:
            yield from ((op, times) for op in entry.ops) if isinstance(entry, CompiledCall) else ()

    def tallies(self, *figures: str) -> Iterator[tuple[Tally, int]]:
        return ((e, n) for e, n in self.counted if isinstance(e, Tally) and e.figure in figures)

    def replays(self) -> Iterator[tuple[Direct, int, int]]:
        """Each replay of a CUDA graph, with the graph's number and how often it occurs."""
        for entry, times in self.counted:
            if isinstance(entry, Direct):
                yield from ((entry, e.detail, times) for e in entry.cuda if e.kind == Kind.REPLAY)

    @cached_property
    def captured(self) -> dict[int, list[tuple[Op | Direct, int]]]:
        """By CUDA graph."""
        found: dict[int, list[tuple[Op | Direct, int]]] = defaultdict(list)
        for number, times in self.trace.count(range(self.steps[-1].stop)).items():
            entry = self.trace.entries[number]
            if isinstance(entry, Op | Direct) and (graph := graph_of(entry)):
                found[graph].append((entry, times))
        return found


def graph_of(entry: Op | Direct) -> int:
    """The CUDA graph that captured it, or 0."""
    return entry.graph if isinstance(entry, Op) else max(each.graph for each in entry.cuda)

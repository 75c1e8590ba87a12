"""What an analysis is: a function from a trace to figures, which also gives each line its share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Protocol

from torchgate.model.fields import Number
from torchgate.model.snapshot import Clue, Collective, Fit, Location, Note, Overhead, Timeline
from torchgate.trace.entries import Trace
from torchgate.trace.stacks import Stack


@dataclass
class Measured:
    """What one analysis or probe adds to a result. The fields are a result's."""

    totals: dict[str, Number] = field(default_factory=dict)
    cost: dict[str, Number] = field(default_factory=dict)
    ops: dict[str, Number] = field(default_factory=dict)
    graphs: tuple[str, ...] = ()
    memory: tuple[Number, ...] = ()
    clues: tuple[Clue, ...] = ()
    notes: tuple[Note, ...] = ()
    overheads: dict[str, Overhead] = field(default_factory=dict)
    fit: Fit | None = None
    collectives: tuple[Collective, ...] = ()
    timeline: Timeline | None = None


class Naming(IntEnum):
    """A line is named after its op of the highest kind, and among those after the largest."""

    NOTHING = 0
    SET_UP = 1
    BYTES = 2
    FLOPS = 3
    SYNC = 4
    FALLBACK = 5


class Lines(Protocol):
    """Adds figures up by stack, and has the text of the lines."""

    def add(self, stack: Stack, figure: str, amount: Number) -> None: ...

    def add_per_step(self, stack: Stack, figure: str, amount: Number) -> None: ...

    def name(
        self, stack: Stack, op: str, kind: Naming, size: Number = 0, shape: str = ""
    ) -> None: ...

    def relate(self, stack: Stack, figure: str, location: Location) -> None: ...

    def locations(self, stack: Stack, most: int) -> tuple[Location, ...]: ...


@dataclass(frozen=True, eq=False)
class Analysis:
    name: str
    # Each figure that it gives, with its method's revision. Raise that whenever unchanged code
    # can get another value.
    figures: Mapping[str, int]
    measure: Callable[[Trace, Lines], Measured]


class Sums:
    """Figures over all the steady steps, in total and by line."""

    def __init__(self, trace: Trace, lines: Lines, figures: Iterable[str]) -> None:
        self.steps, self.lines = len(trace.steps), lines
        self.totals = Counter(dict.fromkeys(figures, 0))

    def add(self, stack: Stack, figure: str, amount: int) -> None:
        self.totals[figure] += amount
        self.lines.add_per_step(stack, figure, amount)

    def per_step(self) -> dict[str, Number]:
        return {name: total / self.steps for name, total in self.totals.items()}

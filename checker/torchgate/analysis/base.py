"""What an analysis is: a function from a segment to figures, which also gives lines their share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from torchgate.model.fields import Number
from torchgate.model.passes import combined
from torchgate.model.snapshot import (
    Clue,
    Collective,
    Fit,
    Input,
    Location,
    Note,
    Overhead,
    Result,
    Window,
)
from torchgate.model.timeline import Timeline
from torchgate.model.units import rounded
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Segment


class Unavailable(Exception):
    """The trace lacks what an analysis needs. The message is the reason."""


@dataclass
class Measured:
    """What one analysis or probe adds to a result. The fields are a result's."""

    totals: dict[str, Number] = field(default_factory=dict)
    cost: dict[str, Number] = field(default_factory=dict)
    steady: Window = field(default_factory=Window)
    ops: dict[str, Number] = field(default_factory=dict)
    ran: tuple[str, ...] = ()
    graphs: tuple[str, ...] = ()
    memory: tuple[Number, ...] = ()
    clues: tuple[Clue, ...] = ()
    notes: tuple[Note, ...] = ()
    overheads: dict[str, Overhead] = field(default_factory=dict)
    fit: Fit | None = None
    collectives: tuple[Collective, ...] = ()
    timeline: Timeline | None = None
    input: Input | None = None
    fed_at: tuple[Location, ...] = ()

    def added_to(self, result: Result, revisions: Mapping[str, int]) -> Result:
        cost = {name: rounded(name, value) for name, value in self.cost.items()}
        methods = {name: number for name, number in revisions.items() if number > 1}
        own = replace(Result("", "", methods=methods), **vars(self))
        return combined(result, replace(own, cost=cost))


@dataclass(frozen=True, eq=False)
class Analysis:
    name: str
    # Each figure that it gives, with its method's revision. Raise that whenever unchanged code
    # can get another value.
    figures: Mapping[str, int]
    measure: Callable[[Segment, LineCosts], Measured]
    # The names of the probes that write what it reads. If one has failed, so has it.
    needs: tuple[str, ...] = ("ops",)


class Sums:
    """Figures over all of a segment's steps, in total and by line."""

    def __init__(self, segment: Segment, lines: LineCosts, figures: Iterable[str]) -> None:
        self.steps, self.lines = len(segment.steps), lines
        self.totals = Counter(dict.fromkeys(figures, 0))

    def add(self, stack: Stack, figure: str, amount: int) -> None:
        self.totals[figure] += amount
        self.lines.add_per_step(stack, figure, amount)

    def per_step(self) -> dict[str, Number]:
        return {name: total / self.steps for name, total in self.totals.items()}

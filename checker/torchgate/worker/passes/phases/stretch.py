"""A stretch of lines that ordinary steps do not run, and what its runs have cost."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from torchgate.trace.stacks import Frame
from torchgate.worker.passes.phases.triggers import Trigger
from torchgate.worker.probes.input.phase_work import Spent

Line = tuple[str, int]


@dataclass(eq=False)
class Stretch:
    start: Frame
    # The trigger that first fired just before this stretch first ran, if any.
    trigger: Trigger | None
    # The step in which it began, for each time that it ran.
    steps: list[int] = field(default_factory=list)
    lines: set[Line] = field(default_factory=set)
    # Of all its runs in the first step that has any: their positions in the trace, their cost, and
    # the part of that which the trace cannot give.
    runs: list[range] = field(default_factory=list)
    cost: Counter[str] = field(default_factory=Counter)
    live: Counter[str] = field(default_factory=Counter)
    seconds: float = 0
    partial: str = ""
    is_over_budget: bool = False
    # For each step in which it ran: how many graphs it compiled.
    compiles: Counter[int] = field(default_factory=Counter)
    # Whether it first ran while the program saw a later step than its own.
    is_ahead: bool = False
    # For each step in which it ran to its end: the host's own work, without inner stretches'.
    spent: dict[int, Spent] = field(default_factory=dict)

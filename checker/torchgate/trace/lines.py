"""Adds up figures by call stack."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum

from torchgate.model.fields import Number
from torchgate.model.snapshot import Location
from torchgate.trace.stacks import Stack

MAX_SHAPES = 64


class Naming(IntEnum):
    """A line is named after its op of the highest kind, and among those after the largest."""

    NOTHING = 0
    SET_UP = 1
    BYTES = 2
    FLOPS = 3
    SYNC = 4
    FALLBACK = 5


@dataclass
class Share:
    """Of one stack, line or module."""

    figures: dict[str, Number] = field(default_factory=lambda: defaultdict(int))
    shapes: set[str] = field(default_factory=set)
    op: tuple[Naming, Number, str] = (Naming.NOTHING, 0, "sync")
    related: dict[str, Location] = field(default_factory=dict)

    def add(self, other: Share) -> None:
        for figure, amount in other.figures.items():
            self.figures[figure] += amount
        self.shapes |= other.shapes
        self.op = max(self.op, other.op)


class LineCosts:
    def __init__(self) -> None:
        self.shares: dict[Stack, Share] = defaultdict(Share)
        self.per_step: set[str] = set()
        # One step's Python calls, in the order in which their lines first ran.
        self.python_calls: dict[Stack, int] = {}

    def add_per_step(self, stack: Stack, figure: str, amount: Number) -> None:
        """The figure's sum will be divided by the number of steps."""
        self.per_step.add(figure)
        self.add(stack, figure, amount)

    def add(self, stack: Stack, figure: str, amount: Number) -> None:
        if amount and stack != ():
            self.shares[stack].figures[figure] += amount

    def name(self, stack: Stack, op: str, kind: Naming, size: Number = 0, shape: str = "") -> None:
        share = self.shares[stack]
        share.op = max(share.op, (kind, size, op))
        if shape and len(share.shapes) < MAX_SHAPES:
            share.shapes.add(shape)

    def relate(self, stack: Stack, figure: str, location: Location) -> None:
        self.shares[stack].related.setdefault(figure, location)

    def include(self, other: LineCosts) -> None:
        for stack, share in other.shares.items():
            self.shares[stack].add(share)
        self.per_step |= other.per_step
        self.python_calls = other.python_calls or self.python_calls

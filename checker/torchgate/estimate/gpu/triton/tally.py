"""What one program of a launch does on average, and the memory that all of them touch."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torchgate.estimate.gpu.kernels import Buffer


class Access(NamedTuple):
    """One load, store or atomic, over the whole launch. Its range and `distinct` are in bytes."""

    pointer: int | None
    writes: bool
    low: float
    high: float
    distinct: float
    # Of one program.
    own: float


@dataclass
class Tally:
    # Instructions by kind, FLOPs by precision, bytes through the cache, and waits for memory.
    counts: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    accesses: list[Access] = field(default_factory=list)
    # The most atomics that meet at one address.
    collisions: float = 0.0
    # For each branch that only some programs take: its weight, and their share.
    ways: list[tuple[float, float]] = field(default_factory=list)
    # Whether a loop's length is not known, so that it counts once.
    is_partial: bool = False

    @property
    def weight(self) -> float:
        """A rough measure, to compare two ways."""
        return sum(self.counts.values())

    def working(self) -> float:
        """The share of the programs that do nearly all of the work."""
        return math.prod(share for weight, share in self.ways if weight > 0.9 * self.weight)

    def include(self, other: Tally) -> None:
        for name, amount in other.counts.items():
            self.counts[name] += amount
        self.accesses += other.accesses
        self.ways += other.ways
        self.collisions = max(self.collisions, other.collisions)
        self.is_partial |= other.is_partial

    def traffic(self, arguments: Sequence[object]) -> tuple[float, float, float]:
        """The distinct bytes, those that are read again, and what one program reads twice."""
        groups: dict[tuple[int | None, bool], list[Access]] = defaultdict(list)
        for each in self.accesses:
            groups[each.pointer, each.writes].append(each)
        found: Counter[str] = Counter()
        for (pointer, writes), own in groups.items():
            given = None if pointer is None else arguments[pointer]
            size = given.size if isinstance(given, Buffer) and given.size else math.inf
            total = sum(min(each.distinct, size) for each in own)
            distinct = min(total, size, max(e.high for e in own) - min(e.low for e in own))
            found["distinct"] += round(distinct)
            if total > distinct and not writes:
                found["again"] += round(total - distinct)
                found["held"] += round(max(each.own for each in own))
        return found["distinct"], found["again"], found["held"]

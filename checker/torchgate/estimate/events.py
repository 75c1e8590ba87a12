"""A step as the timeline sees it, whatever the chip: what the host does, in order."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

# What limits a piece of work.
Bound = Literal["compute", "memory", "network", "bus", "host", "unmodelled"]
# What a user could remove, with the time that it takes.
Cause = Literal[
    "",
    "syncs",
    "uploads",
    "collectives",
    "python",
    "allocator",
    "searches",
    "float32",
    "alignment",
    "layout",
    "idle",
    "atomics",
]
# What a price rests on: timings on this chip, timings on others, formulas alone, or its user.
Basis = Literal["measured", "fitted", "data_sheet", "declared"]
ALL_STREAMS = -1
# Work without a price whose bytes take under so many seconds is at most so many times slower.
_SMALL, _MOST_SLOWER = 5e-6, 50


class Kind(Enum):
    # The host is busy.
    HOST = auto()
    # It queues work on a stream: by itself, or as part of a CUDA graph or an XLA program.
    LAUNCH = auto()
    REPLAY = auto()
    # It marks a point in a stream, and makes a stream wait for such a marker.
    RECORD = auto()
    WAIT = auto()
    # It waits for a marker, for a stream, or for all streams.
    SYNC = auto()


class Unknown(NamedTuple):
    """Of work that has no price: digests of its code and shapes, and its longest time."""

    code: int
    shapes: int
    most: float
    reason: str = ""

    @staticmethod
    def of(code: int, shapes: int, least: float, reason: str = "") -> Unknown:
        """Only work on a few megabytes has a limit, since arithmetic may grow faster than bytes."""
        return Unknown(code, shapes, _MOST_SLOWER * least if least < _SMALL else math.inf, reason)


@dataclass(frozen=True, slots=True, eq=False)
class Cost:
    name: str
    seconds: float
    bound: Bound = "host"
    cause: Cause = ""
    # What would be left of its seconds without that cause.
    least: float = 0.0
    # The share of the chip's cores that it takes from work on other streams.
    cores: float = 1.0
    basis: Basis = "data_sheet"
    unknown: Unknown | None = None


FREE = Cost("", 0.0)


class Event(NamedTuple):
    kind: Kind
    cost: Cost = FREE
    # The lines behind it. The timeline only hands this back.
    place: Hashable = ()
    stream: int = 0
    marker: int = 0

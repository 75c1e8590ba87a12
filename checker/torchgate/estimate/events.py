"""A step as the timeline sees it, whatever the chip: what the host does, in order."""

from __future__ import annotations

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
]
ALL_STREAMS = -1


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


FREE = Cost("", 0.0)


class Event(NamedTuple):
    kind: Kind
    cost: Cost = FREE
    # The lines behind it. The timeline only hands this back.
    place: Hashable = ()
    stream: int = 0
    marker: int = 0

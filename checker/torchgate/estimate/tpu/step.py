"""A step's programs and reads as events. The host traces each program, and then starts it."""

from __future__ import annotations

import itertools
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torchgate.estimate import host
from torchgate.estimate.events import ALL_STREAMS, Cost, Event, Kind, Unknown
from torchgate.estimate.tpu.program import Estimate, Work

_CORES, _INTERCONNECT, _BUS = 0, 1, 2
_CHIPS_IN_A_HOST = 4


@dataclass(frozen=True)
class HostWork:
    """In one step."""

    traced_ops: float
    python_calls: float
    uploads: float
    uploaded_bytes: float


def events(done: Sequence[Estimate | int], work: HostWork, chips: int) -> list[Event]:
    """`done` has each program, and the bytes of each read. Larger programs took longer to trace."""
    markers = itertools.count(1)
    found = list(_uploads(work, chips, next(markers)))
    total = sum(len(each.work) + 1 for each in done if isinstance(each, Estimate))
    for each in done:
        if isinstance(each, Estimate):
            found += _tracing(work, (len(each.work) + 1) / total)
            buffers = len(each.arguments) * host.BUFFER
            found.append(Event(Kind.HOST, Cost("execution", host.EXECUTION + buffers)))
            found += _program(each.work, markers)
        else:
            seconds = host.TRANSFER + each / host.BANDWIDTH
            found.append(Event(Kind.SYNC, Cost("wait", seconds, cause="syncs"), stream=ALL_STREAMS))
    return found if total else [*found, *_tracing(work, 1)]


def _tracing(work: HostWork, share: float) -> Iterator[Event]:
    yield Event(Kind.HOST, host.python(share * work.python_calls))
    yield Event(Kind.HOST, Cost("tracing", share * work.traced_ops * host.TRACED_OP))


def _uploads(work: HostWork, chips: int, marker: int) -> Iterator[Event]:
    """Each host sends its own chips' part."""
    if work.uploads:
        seconds = work.uploaded_bytes / max(chips / _CHIPS_IN_A_HOST, 1) / host.BANDWIDTH
        yield Event(Kind.HOST, Cost("upload", work.uploads * host.TRANSFER, cause="uploads"))
        yield Event(Kind.REPLAY, Cost("upload", seconds, "bus", "uploads", cores=0), stream=_BUS)
        yield from _after(_BUS, _CORES, marker)


def _program(works: Sequence[Work], markers: Iterator[int]) -> Iterator[Event]:
    """Only all-gathers and offloading run beside the cores' work."""
    starts = {index - each.lead: next(markers) for index, each in enumerate(works) if each.lead}
    for index, work in enumerate(works):
        if index in starts:
            yield Event(Kind.RECORD, stream=_CORES, marker=starts[index])
        if work.bound == "bus":
            yield from _after(_CORES, _BUS, next(markers))
            yield Event(Kind.REPLAY, replace(_cost(work), cores=0), stream=_BUS)
            continue
        if not work.lead:
            yield Event(Kind.REPLAY, _cost(work), stream=_CORES)
            continue
        yield Event(Kind.WAIT, stream=_INTERCONNECT, marker=starts[index - work.lead])
        yield Event(Kind.REPLAY, _cost(work), stream=_INTERCONNECT)
        yield from _after(_INTERCONNECT, _CORES, next(markers))
    if any(each.bound == "bus" for each in works):
        yield from _after(_BUS, _CORES, next(markers))


def _after(first: int, second: int, marker: int) -> Iterator[Event]:
    yield Event(Kind.RECORD, stream=first, marker=marker)
    yield Event(Kind.WAIT, stream=second, marker=marker)


def _cost(work: Work) -> Cost:
    seconds = work.seconds * work.times
    if work.collective:
        return Cost(work.name, seconds, work.bound, "collectives", cores=0)
    if work.bound == "unmodelled":
        own = work.instruction
        code = zlib.crc32(re.sub(r"metadata=\{.*?\}|%[\w.-]+", "", own.attributes).encode())
        shapes = zlib.crc32(repr([each.arrays for each in (own, *own.operands)]).encode())
        unknown = Unknown.of(code, shapes, math.inf if work.name == "while" else seconds)
        return Cost(work.name, seconds, work.bound, unknown=unknown)
    if work.passes > 1:
        name = f"{work.name}_float32"
        return Cost(name, seconds, work.bound, "float32", seconds / work.passes, basis="fitted")
    return Cost(
        work.name, seconds, work.bound, basis="data_sheet" if work.bound == "bus" else "fitted"
    )

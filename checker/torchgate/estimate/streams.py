"""Plays events out in time: the host runs ahead, and each stream works through its queue."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence

from torchgate.estimate.events import ALL_STREAMS, Cause, Event, Kind

# The host waits when so many launches are pending.
QUEUE_LENGTH = 1024
# When something ended, when it began, its event, and what had to end before it could begin.
Ending = tuple[float, float, Event | None, "Ending | None"]
_START: Ending = (0.0, 0.0, None, None)


def main_stream(events: Iterable[Event]) -> int:
    """The one that keeps the cores busiest."""
    busy: Counter[int] = Counter()
    for event in events:
        if event.kind in (Kind.LAUNCH, Kind.REPLAY):
            busy[event.stream] += event.cost.seconds * event.cost.cores  # type: ignore[assignment]
    return max(busy, key=busy.__getitem__, default=0)


class Streams:
    """Events of the cause `without` take only their least time, and do not make the host wait."""

    def __init__(self, main: int, without: Cause | None = None) -> None:
        self.main, self.without = main, without
        self.host = _START
        self.streams: dict[int, Ending] = {}
        self.markers: dict[int, Ending] = {}
        self.pending: deque[Ending] = deque(maxlen=QUEUE_LENGTH)

    def last(self) -> Ending:
        return max((self.host, *self.streams.values()), key=lambda each: each[0])

    def play(self, events: Sequence[Event], spans: list[Ending] | None = None) -> None:
        """`spans` gets all that takes time, and each wait of the host."""
        host, streams, markers, pending = self.host, self.streams, self.markers, self.pending
        main, without = self.main, self.without
        busy, launch, replay, record, wait, _ = Kind
        done: Ending
        for event in events:
            kind, cost, _, stream, marker = event
            seconds = cost.least if cost.cause == without else cost.seconds
            if kind is busy:
                done = host = host[0] + seconds, host[0], event, host
            elif kind is launch or kind is replay:
                if kind is launch and len(pending) == QUEUE_LENGTH and pending[0][0] > host[0]:
                    host = pending[0]
                after = streams.get(stream, _START)
                after = after if after[0] > host[0] else host
                done = streams[stream] = after[0] + seconds, after[0], event, after
                if kind is launch:
                    pending.append(done)
                # Streams share the cores, so work beside the main one holds that back.
                if stream != main and cost.cores:
                    other = streams.get(main, _START)
                    other = other if other[0] > host[0] else host
                    streams[main] = other[0] + seconds * cost.cores, other[0], event, other
            elif kind is record:
                after = streams.get(stream, _START)
                markers[marker] = after if after[0] > host[0] else host
                continue
            elif kind is wait:
                if (after := markers.get(marker, _START))[0] > streams.get(stream, _START)[0]:
                    streams[stream] = after
                continue
            elif cost.cause == without:
                continue
            else:
                self.host, began = host, host[0]
                after = markers.get(marker, _START) if marker else streams.get(stream, _START)
                after = self.last() if stream == ALL_STREAMS and not marker else after
                after = after if after[0] > began else host
                host = after[0] + seconds, after[0], event, after
                done = host[0], began, event, None
            if spans is not None:
                spans.append(done)
        self.host = host


def critical_path(last: Ending, begin: float, end: float) -> Iterator[tuple[Event, float]]:
    """The events that `last` had to wait for between two times, each with its seconds."""
    each: Ending | None = last
    while each and each[0] > begin:
        ended, began, event, each = each
        if event and (seconds := min(ended, end) - max(began, begin)) > 0:
            yield event, seconds

"""Turns an estimate into a result's figures, lines and timeline."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from torchgate.estimate import REVISION, timeline
from torchgate.estimate.events import Event, Kind
from torchgate.estimate.streams import Ending
from torchgate.model.snapshot import Span, Timeline
from torchgate.worker.lines import frames
from torchgate.worker.lines.frames import Stack
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.simulate import virtual

# Spans shorter than one such part of the step are joined, in a snapshot and in a whole timeline.
RESOLUTION = 200
FINEST = 10**7


class Estimates(Probe):
    """The events' places are stacks."""

    name = "estimate"
    figures = dict.fromkeys(timeline.FIGURES, REVISION)

    def estimated(self, steps: Sequence[Sequence[Event]], chips: int = 1) -> Measured:
        # The timeline makes many tuples and no cycle, and each collection would visit all of torch.
        gc.disable()
        try:
            found = timeline.estimate(steps)
        finally:
            gc.enable()
        places: dict[tuple[str, Any], float] = found.places
        for (figure, stack), seconds in places.items():
            self.observer.lines.add(stack, figure, seconds)
        by_track: dict[str, list[Ending]] = defaultdict(list, host=[])
        numbers = {0: 0}
        for span in found.spans:
            if (event := span[2]) and event.kind in (Kind.LAUNCH, Kind.REPLAY):
                by_track[f"stream {numbers.setdefault(event.stream, len(numbers))}"].append(span)
            elif span[0] > span[1]:
                by_track["host"].append(span)
        end = max((span[0] for span in found.spans), default=0)
        shortest = end / (FINEST if virtual.workload().whole_timeline else RESOLUTION)
        tracks = {name: tuple(_joined(spans, shortest)) for name, spans in by_track.items()}
        return Measured(
            cost=dict(found.figures), timeline=Timeline(tracks, chips * virtual.chip().flops)
        )


def _joined(spans: list[Ending], shortest: float) -> Iterator[Span]:
    """Several make one span, which lasts as long as all together and is named after the longest."""
    group: list[Ending] = []
    for span in (*spans, None):
        if group and (span is None or span[0] - group[0][1] > shortest):
            event = max(group, key=lambda each: each[0] - each[1])[2]
            assert event
            bound = "waiting" if event.kind is Kind.SYNC else event.cost.bound
            seconds = sum(each[0] - each[1] for each in group)
            times = round(group[0][1], 9), round(seconds, 9)
            yield Span(event.cost.name, bound, *times, _line(event.place))
            group = []
        group += filter(None, [span])


@cache
def _line(stack: Stack) -> str:
    return f"{frames.relative(stack[0][0])}:{stack[0][1]}" if stack else ""

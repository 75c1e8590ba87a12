"""Turns an estimate into a result's figures, lines and timeline."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.estimate import REVISION, timeline
from torchgate.estimate.events import Event, Kind
from torchgate.estimate.streams import Ending
from torchgate.model import unpriced
from torchgate.model.fields import Number
from torchgate.model.snapshot import Clue, Result
from torchgate.model.timeline import Span, Timeline
from torchgate.model.units import rounded
from torchgate.model.unpriced import UNPRICED
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Locate, Stack

FIGURES = dict.fromkeys((*timeline.FIGURES, UNPRICED), REVISION)
# Spans shorter than one such part of the step are joined, in a snapshot and in a whole timeline.
RESOLUTION = 200
FINEST = 10**7


def estimated(
    steps: Sequence[Sequence[Event]],
    lines: LineCosts,
    locate: Locate,
    peak_flops: float,
    whole_timeline: bool,
) -> Measured:
    """The events' places are stacks."""

    @cache
    def line(stack: Stack) -> str:
        return "".join(f"{at.file}:{at.line}" for at in map(locate, stack[:1]))

    found = timeline.estimate(steps)
    places: dict[tuple[str, Any], float] = found.places
    for (figure, stack), seconds in places.items():
        lines.add(stack, figure, seconds)
    by_track: dict[str, list[Ending]] = defaultdict(list, host=[])
    numbers = {0: 0}
    for span in found.spans:
        if (event := span[2]) and event.kind in (Kind.LAUNCH, Kind.REPLAY):
            by_track[f"stream {numbers.setdefault(event.stream, len(numbers))}"].append(span)
        elif span[0] > span[1]:
            by_track["host"].append(span)
    end = max((span[0] for span in found.spans), default=0)
    shortest = end / (FINEST if whole_timeline else RESOLUTION)
    tracks = {name: tuple(_joined(spans, shortest, line)) for name, spans in by_track.items()}
    measured = _unpriced(steps, lines, locate)
    measured.cost |= found.figures
    return replace(measured, timeline=Timeline(tracks, peak_flops))


def _unpriced(steps: Sequence[Sequence[Event]], lines: LineCosts, locate: Locate) -> Measured:
    cost: dict[str, float] = defaultdict(float, {UNPRICED: 0})
    clues = {}
    for event in (each for step in steps for each in step if each.cost.unknown):
        unknown, name = event.cost.unknown, event.cost.name
        stack: Any = event.place
        assert unknown
        for part in (UNPRICED, unpriced.part(name, unknown.code, unknown.shapes)):
            cost[part] += 1 / len(steps)
        cost[unpriced.most(name)] += unknown.most / len(steps)
        lines.add(stack, unpriced.of_lines(name), 1 / len(steps))
        if unknown.reason:
            clues[name] = Clue(
                unpriced.of_lines(name), unknown.reason, tuple(map(locate, stack[:1]))
            )
    own: dict[str, Number] = {name: n for name, n in cost.items() if n < math.inf}
    return Measured(cost=own, clues=tuple(clues.values()))


def with_later_unpriced(result: Result, events: Sequence[Event], locate: Locate) -> Result:
    """A kernel that only a phase or a stage has counts with its calls in the first such one."""
    known = unpriced.calls(result.cost)
    own = [each for each in events if unpriced.plain(each.cost.name) not in known]
    if not own or UNPRICED not in result.cost:
        return result
    found = _unpriced([own], LineCosts(), locate)
    found.cost[UNPRICED] += result.cost[UNPRICED]
    places: dict[str, Any] = {each.cost.name: each.place for each in reversed(own)}
    clues = (
        Clue(unpriced.of_lines(name), "It runs later in the run.", tuple(map(locate, stack[:1])))
        for name, stack in places.items()
    )
    cost = {name: rounded(name, each) for name, each in found.cost.items()}
    return replace(result, cost=result.cost | cost, clues=(*result.clues, *clues, *found.clues))


def _joined(spans: list[Ending], shortest: float, line: Callable[[Any], str]) -> Iterator[Span]:
    """Several make one span, which lasts as long as all together and is named after the longest."""
    group: list[Ending] = []
    for span in (*spans, None):
        if group and (span is None or span[0] - group[0][1] > shortest):
            event = max(group, key=lambda each: each[0] - each[1])[2]
            assert event
            bound = "waiting" if event.kind is Kind.SYNC else event.cost.bound
            seconds = sum(each[0] - each[1] for each in group)
            times = round(group[0][1], 9), round(seconds, 9)
            yield Span(event.cost.name, bound, *times, line(event.place))
            group = []
        group += filter(None, [span])

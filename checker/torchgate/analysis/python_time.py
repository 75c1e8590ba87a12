"""Puts a step's Python calls, which were counted by line, among the events of those lines' ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from torchgate.estimate import host
from torchgate.estimate.events import Event, Kind
from torchgate.trace.stacks import Stack


def with_python(events: Sequence[Event], calls: Mapping[Stack, int]) -> list[Event]:
    """A line's calls are spread over its ops, whose events of the host have a marker.

    A line without ops runs just before the next line that has any, or else at the step's end.
    """
    lines = [
        _lines(each.place) if each.kind is Kind.HOST and each.marker else None for each in events
    ]
    ops = Counter(lines)
    own: Counter[Stack] = Counter()
    before: dict[Stack, list[Event]] = {}
    waiting: list[Event] = []
    for stack, count in calls.items():
        if (line := _lines(stack)) in ops:
            own[line] += count
            before[line], waiting = before.get(line, []) + waiting, []
        else:
            waiting.append(Event(Kind.HOST, host.python(count), stack))
    shares = {line: host.python(count / ops[line]) for line, count in own.items()}
    merged: list[Event] = []
    for event, where in zip(events, lines, strict=True):
        if where in shares:
            merged += (*before.pop(where, ()), Event(Kind.HOST, shares[where], event.place))
        merged.append(event)
    return merged + waiting


def _lines(stack: Any) -> Stack:
    """Without its library's line and its module."""
    return tuple(iter(stack))

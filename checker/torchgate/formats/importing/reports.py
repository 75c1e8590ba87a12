"""Groups one process's metrics and counters into the reports that it printed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise
from typing import Literal, NamedTuple

from torchgate.model.fields import Number
from torchgate.model.names import DYNAMO_INPUT_SYNC, canonical

Kind = Literal["Metric", "Counter"]
# What `short_metrics_report()` prints ahead of the fallbacks, and in which order.
_SHORT = {
    "CachedCompile": 0,
    DYNAMO_INPUT_SYNC: 1,
    "CompileTime": 2,
    "ExecuteTime": 3,
    "ExecuteReplicatedTime": 3,
    "TransferToDeviceTime": 4,
    "TransferFromDeviceTime": 4,
    "MarkStep": 5,
}
_OPENERS = ("CachedCompile", DYNAMO_INPUT_SYNC, "CompileTime")


class Gap(IntEnum):
    """What lies before an entry. The value is its weight as a sign of a new report."""

    NONE = 0
    TEXT = 2
    BLANK = 4
    HEADER = 100


class Entry(NamedTuple):
    kind: Kind
    name: str
    # A counter's value, or a metric's number of samples.
    number: int
    total: Number
    line: int
    gap: Gap


@dataclass
class Dump:
    """One report. A metric is (samples, sum), in nanoseconds, bytes or its own unit."""

    line: int = 0
    counters: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, tuple[int, Number]] = field(default_factory=dict)
    # In the order printed.
    names: tuple[str, ...] = ()
    # Whether `XLA_METRICS_FILE` wrote it, as it does at every sync.
    at_sync: bool = False


def is_fallback(name: str) -> bool:
    return re.match(r"(?!xla::)\w+::", name) is not None


def in_short_report(name: str) -> bool:
    return canonical(name) in _SHORT or name.startswith("aten::")


def group(entries: Sequence[Entry]) -> list[Dump]:
    """A name that comes again is in the next report, which may have begun a few names earlier."""
    entries = [each for n, each in enumerate(entries) if not _is_echo(entries, n)]
    groups = _split(entries, look_back=False)
    names = [{entry[:2] for entry in each} for each in groups]
    # An opening name that went to the report before would be missing from a later one.
    nested = all(earlier <= later for earlier, later in pairwise(names))
    if not nested or (groups and _opens_inside(groups[-1])):
        groups = _split(entries, look_back=True)
    if groups and (cut := _opens_inside(groups[-1])):
        groups[-1:] = groups[-1][:cut], groups[-1][cut:]
    return [_dump(each) for each in groups]


def _opens_inside(entries: list[Entry]) -> int:
    """Where a last report begins that was cut off before any name came again, or 0."""
    return next(
        (
            n
            for n, (first, second) in enumerate(pairwise(entries), 1)
            if second.gap and second.name in _OPENERS and _out_of_order(first, second) > 1
        ),
        0,
    )


def _is_echo(entries: Sequence[Entry], index: int) -> bool:
    """A short report prints a fallback twice if it was also asked for by name."""
    entry = entries[index]
    if entry.gap or not entry.name.startswith("aten::"):
        return False
    seen = False
    for before in range(index - 1, -1, -1):
        other = entries[before]
        if other.kind == "Metric" or (other.name == entry.name and other.number != entry.number):
            return seen and other.kind == "Metric"
        if other.gap or (seen and other.name == entry.name):
            return False
        seen = seen or other.name == entry.name
    return False


def _split(entries: Sequence[Entry], look_back: bool) -> list[list[Entry]]:
    groups: list[list[Entry]] = []
    places: dict[tuple[Kind, str], int] = {}
    for entry in entries:
        key = entry.kind, entry.name
        if not groups or entry.gap is Gap.HEADER:
            groups.append([])
            places = {}
        elif key in places:
            both = [*groups[-1], entry]
            cut = len(both) - 1
            if look_back:
                graph_splits = range(cut, places[key], -1)
                cut = max(
                    graph_splits, key=lambda n: both[n].gap + _out_of_order(both[n - 1], both[n])
                )
            groups[-1:] = both[:cut], both[cut:-1]
            places = {(each.kind, each.name): n for n, each in enumerate(groups[-1])}
        places[key] = len(groups[-1])
        groups[-1].append(entry)
    return groups


def _out_of_order(first: Entry, second: Entry) -> int:
    """How strongly torch_xla's order says that `second` opens a report, on the scale of `Gap`.

    A report has sorted metrics and then sorted counters, from the lazy core and again from the
    runtime, which holds MarkStep and the fallbacks. XRT added its server's metrics at the end.
    """
    if second.kind == "Metric" and second.name.startswith("Xrt"):
        return 0
    closes = first.name == "MarkStep" or is_fallback(first.name)
    if closes and (second.kind == "Metric" or second.name <= first.name):
        return 4
    if first.kind == "Metric" and first.name.startswith("Xrt"):
        return 4
    if _SHORT.get(first.name, -1) > _SHORT.get(second.name, len(_SHORT)):
        return 4
    return int(first.kind == "Counter" and (second.kind == "Metric" or second.name <= first.name))


def _dump(entries: list[Entry]) -> Dump:
    return Dump(
        entries[0].line,
        {each.name: each.number for each in entries if each.kind == "Counter"},
        {each.name: (each.number, each.total) for each in entries if each.kind == "Metric"},
        tuple(each.name for each in entries),
        entries[0].gap is Gap.HEADER,
    )

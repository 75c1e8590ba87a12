"""Finds torch_xla's metrics reports in text, whatever a log put in front of each line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from torchgate.formats.importing import prefixes, reports, workers
from torchgate.formats.importing.lines import Line
from torchgate.formats.importing.reports import Dump, Entry, Gap, Kind
from torchgate.model.errors import FileError

MAX_LINE = 2000
_FIELD = re.compile(
    r"(?<![A-Za-z])(Metric|Counter|TotalSamples|Accumulator|Value):\s+([^\s\"',]+)[\s\"',]*$"
)
_HEADER = re.compile(r"\[(MetricsData); step=(\d{1,12})\]")
_DETAIL = re.compile(r"(?:Rate|Percentiles|Mean|StdDev):")
_RAY_REPEAT = re.compile(r"(?:Metric|Counter|TotalSamples|Value): \S+ +\[repeated \d+x across")
# Names that are surely torch_xla's, unlike that in a user's `Eval Metric: ROUGE`.
_OWN = re.compile(
    r"\w+::|(?:Compile|Execute|Transfer)\w*Time$|(?:Unc|C)achedCompile|MarkStep|(?:In|Out)boundData"
    r"|(?:Create|Destroy)\w+(?:Handles|Tensor)|DeviceLockWait|TensorsGraphSize|Xrt|\w+XlaData"
    r"|Execute(?:Computation|Replicated)|RunCachedGraph|RegisterXLA|Dynamo(?:Sync|Extract)"
)
_DURATION = re.compile(r"(?:(\d+)d)?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?(?:(\d+)ms)?(?:([\d.]+)us)?")
_NANOSECONDS = (86400e9, 3600e9, 60e9, 1e9, 1e6)
_SIZE = re.compile(r"(\d+(?:\.\d+)?)(?:([KMGTP]?)B)?")


class _Field(NamedTuple):
    key: str
    value: str
    line: int
    prefix: str
    gap: Gap


def find(file: object, lines: Iterable[Line]) -> list[list[Dump]]:
    """The reports under each worker's prefix, in order."""
    streams = _streams(file, lines)
    found = [_reports(file, streams[name]) for name in sorted(streams, key=prefixes.natural)]
    return [dumps for each in found for dumps in each if dumps]


def _streams(file: object, lines: Iterable[Line]) -> dict[str, list[_Field]]:
    streams: dict[str, list[_Field]] = {}
    # By source: a logger prefixes only the first line of a message.
    speaking: dict[str, str] = {}
    # Where the last text, the last blank line and each stream's last field were.
    text_at = blank_at = -1
    field_at: dict[str, int] = {}
    for index, (number, whole, source) in enumerate(lines):
        text = whole[-MAX_LINE:]
        match = (": " in text and _FIELD.search(text)) or _HEADER.search(text)
        if not match:
            if "[repeated" in text and _RAY_REPEAT.search(text):
                problem = "Ray merged the workers' lines; run the job with RAY_DEDUP_LOGS=0"
                raise FileError(file, problem, number)
            if not text.strip():
                blank_at = index
            elif not _DETAIL.search(text):
                text_at = index
            continue
        prefix = text[: match.start()]
        if prefix.strip() and (worker := prefixes.worker(prefix)):
            speaking[source] = worker
        name = f"{speaking.get(source, '0')} {source}"
        last = field_at.get(name, -1)
        gap = Gap.BLANK if blank_at > last else Gap.TEXT if text_at > last else Gap.NONE
        streams.setdefault(name, []).append(_Field(match[1], match[2], number, prefix, gap))
        field_at[name] = index
    return streams


def _reports(file: object, fields: list[_Field]) -> list[list[Dump]]:
    """Prefixes of an unknown form name workers if the reports make no sense as one process's."""
    try:
        dumps = reports.group(list(_entries(file, fields)))
    except FileError:
        if labelled := _by_label(file, fields):
            return labelled
        raise
    return (_by_label(file, fields) if workers.breaks(dumps) else []) or [dumps]


def _by_label(file: object, fields: list[_Field]) -> list[list[Dump]]:
    labels: list[str] = []
    for each in fields:
        labels.append(prefixes.label(each.prefix) or (labels[-1] if labels else ""))
    streams: dict[str, list[_Field]] = {}
    for label, each in zip(labels, fields, strict=True):
        streams.setdefault(label, []).append(each)
    # A step's number in the prefix never comes back, but a worker's name does.
    if len(list(groupby(labels))) < 2 * len(streams):
        return []
    with suppress(FileError):
        names = sorted(streams, key=prefixes.natural)
        found = [reports.group(list(_entries(file, streams[name]))) for name in names]
        sizes = [len(dumps) for dumps in found if dumps]
        if len(sizes) > 1 and max(sizes) - min(sizes) <= 1:
            return found
    return []


def _entries(file: object, fields: Sequence[_Field]) -> Iterator[Entry]:
    opened: _Field | None = None
    samples: int | None = None
    gap = Gap.NONE
    seen: set[str] = set()

    def is_own(name: str) -> bool:
        return name in seen or _OWN.match(name) is not None

    for each in fields:
        key = each.key
        # Until 2020 a metric's sum was printed as its `Counter`.
        if key == "Counter" and samples is not None and re.match(r"\d|-?nan", each.value):
            key = "Accumulator"
        if key in ("Metric", "Counter", "MetricsData"):
            if opened and (samples is not None or is_own(opened.value)):
                if key != "MetricsData" and not is_own(each.value):
                    continue
                raise _unfinished(file, opened)
            gap = Gap.HEADER if key == "MetricsData" else max(gap, each.gap)
            opened, samples = None if key == "MetricsData" else each, None
        elif opened and (key, opened.key) == ("TotalSamples", "Metric"):
            if samples is not None:
                raise _unfinished(file, opened)
            samples = _whole(file, opened, each)
        elif opened and (key, opened.key) in (("Accumulator", "Metric"), ("Value", "Counter")):
            kind: Kind = "Metric" if key == "Accumulator" else "Counter"
            if kind == "Counter" and (each.value.isdigit() or is_own(opened.value)):
                yield Entry(kind, opened.value, _whole(file, opened, each), 0, opened.line, gap)
            elif samples is not None:
                # With no samples, XRT printed `nanB`.
                total = _sum(file, opened, each) if samples else 0
                yield Entry(kind, opened.value, samples, total, opened.line, gap)
            else:
                continue
            seen.add(opened.value)
            opened, samples, gap = None, None, Gap.NONE
    if opened and (samples is not None or is_own(opened.value)):
        raise _unfinished(file, opened)


def _unfinished(file: object, opened: _Field) -> FileError:
    problem = f"{opened.value} has no value: the report is cut off, or mixed with another rank's"
    return FileError(file, problem, opened.line)


def _invalid(file: object, opened: _Field, field: _Field) -> FileError:
    problem = f"{field.key} of {opened.value} is not valid: {field.value[:40]!r}"
    return FileError(file, problem, field.line)


def _whole(file: object, opened: _Field, field: _Field) -> int:
    if not re.fullmatch(r"\d{1,18}", field.value, re.ASCII):
        raise _invalid(file, opened, field)
    return int(field.value)


def _sum(file: object, opened: _Field, field: _Field) -> float:
    try:
        return accumulator(field.value)
    except ValueError as error:
        raise _invalid(file, opened, field) from error


def accumulator(text: str) -> float:
    """Read `515ms292.255us`, `1.50KB` or `12.00`. torch_xla's KB is 1,024 bytes."""
    if len(text) > 40 or not text.isascii():
        raise ValueError(text)
    if size := _SIZE.fullmatch(text):
        return float(size[1]) * 1024.0 ** " KMGTP".index(size[2] or " ")
    if duration := _DURATION.fullmatch(text):
        return _duration([int(part) for part in duration.groups("0")[:-1]], duration[6] or "0")
    raise ValueError(text)


def _duration(parts: list[int], microseconds: str) -> float:
    """torch_xla rounds each part to the nearest, yet prints the whole remainder after it.

    So a part is one too high when the rest is over half of its unit: 1.7 ms is `002ms700.000us`.
    """
    total = float(round(float(microseconds) * 1e3))
    for index in reversed(range(len(parts))):
        part, unit = parts[index], _NANOSECONDS[index]
        least = 0 if any(parts[:index]) else 1
        total += unit * (part - 1 if total > unit / 2 and part > least else part)
    return total

"""Finds torch_xla's metrics reports in text, whatever a log put in front of each line."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchgate.model.errors import FileError
from torchgate.model.fields import Number

MAX_LINE = 2000
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FIELD = re.compile(
    r"(?<![A-Za-z])(Metric|Counter|TotalSamples|Accumulator|Value):\s+([^\s\"',]+)[\s\"',]*$"
)
_STEP = re.compile(r"\[MetricsData; step=(\d{1,12})\]")
_RANK = re.compile(
    r"(?:\b(?:rank|worker|process|ordinal|host|default)[ :=_-]{0,2}|\bxla:|\[1,)(\d{1,6})\b"
    r"|^\s*\[(\d{1,4})\]|^\s*(\d{1,4}): ",
    re.IGNORECASE,
)
_DURATION = re.compile(r"(?:(\d+)d)?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?(?:(\d+)ms)?(?:([\d.]+)us)?")
_NANOSECONDS = (86400e9, 3600e9, 60e9, 1e9, 1e6, 1e3)
_SIZE = re.compile(r"(\d+(?:\.\d+)?)(?:([KMGTP]?)B)?")


@dataclass
class Dump:
    """One report. A metric is (samples, sum), in nanoseconds, bytes or its own unit."""

    step: int | None = None
    counters: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, tuple[int, Number]] = field(default_factory=dict)


@dataclass
class _Stream:
    dumps: list[Dump] = field(default_factory=list)
    kind: str = ""
    name: str = ""
    line: int = 0
    samples: int | None = None


def parse(file: object, lines: Iterable[str]) -> dict[int, list[Dump]]:
    """Each rank's reports, in order."""
    streams: dict[int, _Stream] = {}
    rank = 0
    for number, raw in enumerate(lines, 1):
        line = _COLOUR.sub("", raw[-MAX_LINE:])
        match = _FIELD.search(line) or _STEP.search(line)
        if not match:
            continue
        # A logger prefixes only the first line of a message.
        if prefix := _RANK.search(line[: match.start()]):
            rank = int(next(filter(None, prefix.groups())))
        stream = streams.setdefault(rank, _Stream())
        if match.re is _STEP or match[1] in ("Metric", "Counter"):
            _refuse_unfinished(file, stream)
        if match.re is _STEP:
            stream.dumps.append(Dump(int(match[1])))
            continue
        try:
            _take(stream, match[1], match[2], number)
        except ValueError as error:
            raise FileError(
                file, f"{match[1]} of {stream.name} is not valid: {match[2][:40]!r}", number
            ) from error
    for stream in streams.values():
        _refuse_unfinished(file, stream)
    found = {
        rank: [dump for dump in stream.dumps if dump.counters or dump.metrics]
        for rank, stream in sorted(streams.items())
    }
    return {rank: dumps for rank, dumps in found.items() if dumps}


def _refuse_unfinished(file: object, stream: _Stream) -> None:
    """A counter's name with no value is let pass unless it is clearly torch_xla's."""
    if stream.kind and (
        stream.samples is not None or re.match(r"\w+::|[A-Z]\w+[A-Z]", stream.name)
    ):
        problem = f"{stream.name} has no value: the report is cut off, or mixed with another rank's"
        raise FileError(file, problem, stream.line)
    stream.kind = ""


def _take(stream: _Stream, key: str, value: str, line: int) -> None:
    if key in ("Metric", "Counter"):
        stream.kind, stream.name, stream.line, stream.samples = key, value, line, None
    elif (key, stream.kind) == ("TotalSamples", "Metric"):
        stream.samples = _whole(value)
    elif (key, stream.kind) == ("Accumulator", "Metric") and stream.samples is not None:
        _dump_for(stream).metrics[stream.name] = stream.samples, accumulator(value)
        stream.kind = ""
    elif (key, stream.kind) == ("Value", "Counter"):
        _dump_for(stream).counters[stream.name] = _whole(value)
        stream.kind = ""


def _dump_for(stream: _Stream) -> Dump:
    """A name that comes a second time belongs to the next report."""
    last = stream.dumps[-1] if stream.dumps else None
    if last is None or stream.name in (last.metrics if stream.kind == "Metric" else last.counters):
        stream.dumps.append(Dump())
    return stream.dumps[-1]


def _whole(text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text, re.ASCII):
        raise ValueError(text)
    return int(text)


def accumulator(text: str) -> float:
    """Read `515ms292.255us`, `1.50KB` or `12.00`. torch_xla's KB is 1,024 bytes."""
    if len(text) > 40 or not text.isascii():
        raise ValueError(text)
    if size := _SIZE.fullmatch(text):
        return float(size[1]) * 1024.0 ** " KMGTP".index(size[2] or " ")
    if duration := _DURATION.fullmatch(text):
        parts = zip(duration.groups("0"), _NANOSECONDS, strict=True)
        return sum(float(part) * scale for part, scale in parts)
    raise ValueError(text)

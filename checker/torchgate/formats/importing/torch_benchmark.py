"""Reads what `torch.utils.benchmark` prints: a `Measurement`, or the tables of a `Compare`."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from torchgate.formats.importing.lines import Line
from torchgate.model.errors import FileError
from torchgate.model.snapshot import Result
from torchgate.model.timings import Round, Timing

MAX_TITLE = 100
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_NUMBER = r"(\d{1,20}(?:\.\d{1,20})?)"
_UNIT = r"(ns|us|ms|s)"
_OPENS = re.compile(r"\bMeasurement object at 0x[0-9a-fA-F]+>\s*$")
_CLOSES = re.compile(
    r"(?<!\d)(\d{1,12}) measurements?, (\d{1,12}) runs (?:per measurement)?, (\d{1,6}) thread"
)
_MEDIAN = re.compile(rf"(?:Median: +)?{_NUMBER} {_UNIT}")
_IQR = re.compile(rf"IQR: +{_NUMBER} {_UNIT} \({_NUMBER} to {_NUMBER}\)")
_TABLE_OPENS = re.compile(r"\[-* ((?:(?!\[-).){0,500}?) -*\]\s*$")
_TABLE_CLOSES = re.compile(rf"Times are in \w+ \({_UNIT}\)\.")
_THREADS = re.compile(r"(\d{1,6}) threads: -*")
_BAR = re.compile(r" \|(?: |$)")
_CELL = re.compile(rf"{_NUMBER}(?: +\(! (\d{{1,9}})%\))?")


@dataclass(frozen=True)
class _Measured:
    title: str
    timing: Timing
    setup: str = ""


def results(file: object, lines: Iterable[Line], blank: Result) -> list[Result]:
    found = list(_find(file, list(lines)))
    if len(found) == 1:
        return [replace(blank, timing=found[0].timing)]
    return [
        replace(blank, name=f"{blank.name}[{name}]", timing=each.timing)
        for name, each in zip(_names(found), found, strict=True)
    ]


def _names(found: list[_Measured]) -> Iterator[str]:
    """Equal titles may have had different globals, so they are numbered and never merged."""
    setups: dict[str, set[str]] = {}
    for each in found:
        setups.setdefault(each.title, set()).add(each.setup)
    seen: Counter[str] = Counter()
    for each in found:
        name = _joined(each.title, each.setup if len(setups[each.title]) > 1 else "")
        if len(name) > MAX_TITLE:
            name = f"{name[: MAX_TITLE - 10]}… {hashlib.sha256(name.encode()).hexdigest()[:8]}"
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}"


def _joined(*parts: str) -> str:
    text = ", ".join(" ".join(part.split()) for part in parts if part.strip())
    return "".join(filter(str.isprintable, text))


def _find(file: object, lines: list[Line]) -> Iterator[_Measured]:
    measurement = table = None
    for index, (number, text, _) in enumerate(lines):
        if closing := _CLOSES.search(text):
            if measurement is None:
                raise FileError(file, "this measurement lacks its first line", number)
            prefix = text[: closing.start()]
            yield _measurement(file, _bare(lines[measurement + 1 : index], prefix), closing, number)
            measurement = None
        elif closing := _TABLE_CLOSES.search(text):
            if table is None:
                raise FileError(file, "this table lacks its title", number)
            rows = _bare(lines[table:index], text[: closing.start()])
            yield from _table(file, rows, _SECONDS[closing[1]])
            table = None
        # In a printed list, the next measurement opens on the line that closes this one.
        if _OPENS.search(text):
            _refuse_open(file, lines, measurement, "measurement")
            measurement = index
        elif "]" in text and _TABLE_OPENS.search(text) and _has_columns(lines, index + 1):
            _refuse_open(file, lines, table, "table")
            table = index
    _refuse_open(file, lines, measurement, "measurement")
    _refuse_open(file, lines, table, "table")


def _has_columns(lines: list[Line], index: int) -> bool:
    return index < len(lines) and "  |  " in lines[index].text


def _refuse_open(file: object, lines: list[Line], start: int | None, what: str) -> None:
    if start is not None:
        raise FileError(file, f"this {what} is cut off", lines[start].number)


def _bare(lines: list[Line], prefix: str) -> list[Line]:
    """Take off what a log put before every line, which differs only in its digits."""
    pattern = re.sub(r"\d+", r"\\d+", re.escape(prefix.rstrip()[:200]))
    start = re.compile(f"{pattern} ?" if pattern else "")
    return [
        line._replace(text=line.text[found.end() :]) if (found := start.match(line.text)) else line
        for line in lines
    ]


def _measurement(file: object, lines: list[Line], closing: re.Match[str], number: int) -> _Measured:
    texts = [line.text.strip() for line in lines if line.text.strip()]
    spread = _IQR.fullmatch(texts[-1]) if texts else None
    *about, value = (texts[:-1] if spread else texts) or [""]
    middle = _MEDIAN.fullmatch(value)
    if not middle:
        raise FileError(file, f"this measurement has no time, but {value[:40]!r}", number)
    scale = _SECONDS[middle[2]]
    median = float(middle[1]) * scale
    low, high = (float(spread[n]) * scale if spread else median for n in (3, 4))
    setup = next((n for n, text in enumerate(about) if text.startswith("setup:")), len(about))
    title = _joined(*(text for text in about[:setup] if text != "stmt:"), _threads(closing[3]))
    timing = _timing(file, number, low, median, high, int(closing[1]) * int(closing[2]))
    return _Measured(title, timing, " ".join(about[setup:]))


def _threads(count: str) -> str:
    return "" if int(count) == 1 else f"{count} threads"


def _table(file: object, lines: list[Line], scale: float) -> Iterator[_Measured]:
    title, header, *rows = lines
    label = found[1].strip() if (found := _TABLE_OPENS.search(title.text)) else ""
    columns = _BAR.split(header.text)[1:]
    threads = env = above = ""
    for number, text, _ in rows:
        if group := _THREADS.fullmatch(text.strip()):
            threads = _threads(group[1])
            continue
        parts = _BAR.split(text)
        if not columns or len(parts) == 1:
            above += f" {text}"  # A statement of several lines.
            continue
        if len(parts) <= len(columns):
            raise FileError(file, f"this row has fewer than {len(columns)} columns", number)
        row, above = " | ".join(parts[: -len(columns)]) if not above else above + parts[0], ""
        # Only the first row of an environment names it.
        if named := re.match(r" {0,3}(\(.*?\))  +(?=\S)", row):
            env, row = named[1], row[named.end() :]
        for column, cell in zip(columns, parts[-len(columns) :], strict=True):
            if cell.strip():
                name = _joined(f"{label}: {row}" if label else row, column, env, threads)
                yield _Measured(name, _cell(file, number, cell.strip(), scale))
    if above.strip():
        raise FileError(
            file, f"this table has a row with no times: {above.strip()[:40]!r}", title.number
        )


def _cell(file: object, number: int, cell: str, scale: float) -> Timing:
    found = _CELL.fullmatch(cell)
    if not found:
        raise FileError(file, f"{cell[:40]!r} is not a time", number)
    median = float(found[1]) * scale
    # A table gives the spread only where it is wide, and not on which side it lies.
    return replace(
        _timing(file, number, median, median, median), iqr=median * int(found[2] or 0) / 100
    )


def _timing(
    file: object, number: int, low: float, median: float, high: float, runs: int = 5
) -> Timing:
    """The quartiles stand in for the samples, but never for more than there were runs."""
    if not 0 < low <= median <= high or not runs:
        raise FileError(file, "a time is not positive, or its quartiles are out of order", number)
    samples = (low, low, median, high, high) if runs >= 5 else (median,) * runs
    return Timing(median, high - low, (Round(samples),))

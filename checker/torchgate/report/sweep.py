"""A sweep as one table: for a terminal, as Markdown, and with plots for the page."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import cycle

from torchgate.model import units
from torchgate.model.fields import Number
from torchgate.model.sweep import Sweep, SweepRun
from torchgate.report import escape
from torchgate.report.svg import COLOURS, GRID, Canvas
from torchgate.report.text import inert

_LEFT, _TOP, _WIDTH, _HEIGHT, _TICKS = 70, 30, 330, 220, 4


def headline(sweep: Sweep) -> str:
    fitting = sum(bool(each.fits) for each in sweep.runs)
    said = f"{fitting} of {units.plural(len(sweep.runs), 'combination')} can run"
    return said + ", and the sweep was interrupted" * (not sweep.complete)


def table(sweep: Sweep) -> list[list[str]]:
    """The headings come first. A column that no row fills is left out."""
    places = Counter(each.place for each in sweep.runs)
    rows = [_cells(each, places[each.place] > 1) for each in sweep.runs]
    names = [name for name in (rows[0] if rows else ()) if any(each[name] for each in rows)]
    return [
        [name.rstrip("=") for name in names],
        *([each[name] for name in names] for each in rows),
    ]


def _cells(run: SweepRun, is_tied: bool) -> dict[str, str]:
    def said(value: Number | None, words: Callable[[float], str]) -> str:
        return words(value) if value and run.fits else ""

    memory = (units.amount(n, "bytes") for n in (run.device_memory, run.capacity) if n)
    return {
        "place": f"{run.place}{'=' * is_tied}" if run.place else "✗",
        "chip": run.virtual,
        "ranks": str(run.ranks),
        **{f"{name}=": str(value) for name, value in run.params.items()},
        "samples/s": said(run.samples_per_second, units.rate),
        "step": said(run.step_time, units.duration),
        "memory": " of ".join(memory),
        "bound by": run.bound if run.fits else "",
        "whole run": said(run.run_time, units.long_duration),
        "cost": said(run.cost, units.rate),
        "cost of 1M samples": said(run.cost_per_million_samples, units.rate),
        "notes": escape.clip("; ".join(run.notes)),
    }


def footer(sweep: Sweep) -> str:
    places = [each.place for each in sweep.runs if each.place]
    ties = " Places with = differ by less than the estimate's range." * (
        len({*places}) < len(places)
    )
    return f"All times are estimates.{ties}"


def text(sweep: Sweep) -> str:
    """Notes would not fit beside a row, so they go under it."""
    rows = [list(map(inert, each)) for each in table(sweep)]
    has_notes = any(each.notes for each in sweep.runs)
    notes = [each.pop() if has_notes else "" for each in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for number, (row, note) in enumerate(zip(rows, notes, strict=True)):
        lines.append("  ".join(map(str.ljust, row, widths)).rstrip())
        lines += [inert(f"{'':{widths[0]}}  {note}")] if number and note else []
    return "\n".join([*lines, "", f"{headline(sweep)}. {footer(sweep)}", ""])


def markdown(sweep: Sweep) -> str:
    head, *rows = (f"| {' | '.join(map(escape.text, each))} |" for each in table(sweep))
    lines = [head, "|---" * len(table(sweep)[0]) + "|", *rows] if rows else []
    return "\n".join([f"### {headline(sweep)}", "", *lines, "", footer(sweep), ""])


def plots(sweep: Sweep) -> Iterator[tuple[str, str]]:
    """Each one's description and image. A line joins the runs that differ only along the axis."""
    runs = [each for each in sweep.runs if each.fits and each.samples_per_second]
    by_memory, by_ranks = defaultdict(list), defaultdict(list)
    for each in runs:
        speed = each.samples_per_second or 0
        by_memory[f"{each.ranks} × {each.virtual}"].append(
            ((each.device_memory or 0) / 2**30, speed)
        )
        given = (f"{name}={value}" for name, value in each.params.items() if not each.measured)
        by_ranks[" ".join([each.virtual, *given])].append((float(each.ranks), speed))
    for axis, series in (("memory in GiB", by_memory), ("ranks", by_ranks)) if runs else ():
        yield (title := f"samples a second against {axis}"), _plot(title, series)


def _plot(title: str, series: dict[str, list[tuple[float, float]]]) -> str:
    canvas = Canvas(title, 620, _TOP + max(_HEIGHT + 30, 15 * len(series)))
    right, top = map(max, zip(*(each for own in series.values() for each in own), strict=True))

    def at(x: float, y: float) -> tuple[float, float]:
        return _LEFT + _WIDTH * x / right, _TOP + _HEIGHT * (1 - y / top)

    for x, y in ((right * n / _TICKS, top * n / _TICKS) for n in range(_TICKS + 1)):
        canvas.line((at(0, y), at(right, y)), GRID)
        canvas.text(_LEFT - 6, at(0, y)[1] + 4, units.rate(y), "end")
        canvas.text(at(x, 0)[0], _TOP + _HEIGHT + 16, units.rate(x), "middle")
    for number, ((name, points), colour) in enumerate(zip(series.items(), cycle(COLOURS))):
        canvas.line((at(*each) for each in sorted(points)), colour)
        for each in points:
            canvas.dot(*at(*each), colour)
        canvas.text(_LEFT + _WIDTH + 20, _TOP + 8 + 15 * number, name, fill=colour)
    return canvas.url()

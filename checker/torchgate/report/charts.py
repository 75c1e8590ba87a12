"""Small SVG charts for the HTML pages. Each is returned as a data URL."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from torchgate.model import units
from torchgate.model.fields import Number
from torchgate.model.report import Delta
from torchgate.model.samples import quantile
from torchgate.report.svg import GRID, INK, Canvas

BASE, HEAD, WORSE, BETTER = "#8c959f", "#0969da", "#cf222e", "#1a7f37"
BINS = 40
MAX_LABEL = 52


class _Plot(Canvas):
    """A frame in which x runs from 0 to 1, and y from 0 to `top`."""

    def __init__(
        self, title: str, top: Number, unit: units.Unit | None, caption: str, width: int = 320
    ) -> None:
        super().__init__(title, width, 185)
        self.left, self.right, self.top = 58 if unit else 28, width - 28, top or 1
        for level in (0, self.top / 2, self.top) if unit else (0,):
            self.line([self.at(0, level), self.at(1, level)], GRID)
            if unit and not (unit == "count" and level == self.top / 2 and level % 1):
                self.text(self.left - 6, self.at(0, level)[1] + 4, units.amount(level, unit), "end")
        self.text(self.at(0.5, 0)[0], 180, caption, "middle")

    def at(self, x: float, y: Number) -> tuple[float, float]:
        return self.left + x * (self.right - self.left), 148 - 112 * y / self.top

    def tick(self, x: float, label: str) -> None:
        self.text(self.at(x, 0)[0], 163, label, "middle")

    def stairs(self, values: Sequence[Number], colour: str) -> None:
        count = len(values)
        tops = (self.at((n + end) / count, y) for n, y in enumerate(values) for end in (0, 1))
        self.area([self.at(0, 0), *tops, self.at(1, 0)], colour)


def steps(
    title: str, unit: units.Unit, warmup: Sequence[Number], steady: Sequence[Number], span: int
) -> str:
    values = [*warmup, *steady]
    caption = "step (warm-up in grey)" if span == 1 else f"groups of {span} steps"
    plot = _Plot(title, max(values), unit, caption)
    for n, value in enumerate(values):
        (x, y), (end, floor) = (
            plot.at((n + a) / len(values), b) for a, b in ((0.1, value), (0.9, 0))
        )
        plot.box(x, y, end - x, floor - y, BASE if n < len(warmup) else HEAD)
    for n in sorted({0, len(values) // 2, len(values) - 1}):
        plot.tick((n + 0.5) / len(values), str(n + 1))
    return plot.url()


def distributions(samples: Mapping[str, Sequence[float]], stored: float | None) -> str:
    ends = [quantile(each, share) for each in samples.values() for share in (0, 0.95)]
    ends += [stored] if stored else []
    low, span = min(ends) * 0.99, max(ends) * 1.01 - min(ends) * 0.99
    bins = {k: Counter(int((t - low) / span * BINS) for t in each) for k, each in samples.items()}
    shares = {k: [each[n] / each.total() for n in range(BINS)] for k, each in bins.items()}
    plot = _Plot("time per step", max(map(max, shares.values())), None, "slowest 5% not shown")
    for name, each in shares.items():
        plot.stairs(each, BASE if name == "base" else HEAD)
    if stored:
        plot.line((plot.at((stored - low) / span, y) for y in (0, plot.top)), BASE, dashed=True)
    for n, name in enumerate([*shares, *["stored"] * bool(stored)]):
        plot.text(plot.right - 44 * n, 15, name, "end", HEAD if name == "head" else BASE)
    for x in (0, 0.5, 1):
        plot.tick(x, units.duration(low + x * span))
    return plot.url()


def trend(title: str, unit: units.Unit, points: Sequence[tuple[str, Number]]) -> str:
    plot = _Plot(f"{title}, by commit", max(value for _, value in points), unit, "")
    last = max(len(points) - 1, 1)
    places = [plot.at(n / last, value) for n, (_, value) in enumerate(points)]
    plot.line(places, HEAD)
    for place in places:
        plot.dot(*place, HEAD)
    for n in sorted({0, len(points) // 2, len(points) - 1}):
        plot.tick(n / last, points[n][0])
    return plot.url()


def memory(levels: Sequence[Number]) -> str:
    peak = max(levels)
    plot = _Plot("memory during one step", peak, "bytes", "ops, in their order", 960)
    plot.stairs(levels, HEAD)
    where = (levels.index(peak) + 0.5) / len(levels)
    plot.dot(*plot.at(where, peak), INK)
    plot.tick(min(max(where, 0.03), 0.97), f"peak, {units.amount(peak, 'bytes')}")
    return plot.url()


def deltas(changes: Sequence[Delta]) -> str:
    rows = [(each.function, each.instructions, f"{each.instructions:+,.0f}") for each in changes]
    return bars("instructions per step, by function", rows, WORSE)


def bars(title: str, rows: Sequence[tuple[str, Number, str]], colour: str = HEAD) -> str:
    """Each row has a name, an amount and that amount in words."""
    canvas = Canvas(title, 760, 30 + 20 * len(rows))
    largest = max(abs(amount) for _, amount, _ in rows) or 1
    for n, (name, amount, words) in enumerate(rows):
        y, length = 28 + 20 * n, 310 * abs(amount) / largest
        shown = name if len(name) <= MAX_LABEL else f"…{name[1 - MAX_LABEL :]}"
        canvas.text(332, y + 11, shown, "end", INK)
        canvas.box(340, y, length, 14, colour if amount > 0 else BETTER)
        canvas.text(346 + length, y + 11, words)
    return canvas.url()

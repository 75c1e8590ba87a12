"""Small SVG charts for the HTML report."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from torchgate.model import units
from torchgate.model.fields import Number
from torchgate.model.report import Delta
from torchgate.model.samples import quantile

BASE, HEAD, WORSE, BETTER = "#8c959f", "#0969da", "#cf222e", "#1a7f37"
_STYLE: Any = {
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "torchgate",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
}


def _axes(title: str, width: float = 3.3, height: float = 1.9, left: float = 0.2) -> Any:
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(left=left, right=0.94, top=1 - 0.3 / height, bottom=0.45 / height)
    axes = figure.add_subplot()
    axes.set_title(title)
    return axes


def _image(axes: Any) -> str:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _formatter(unit: units.Unit) -> FuncFormatter:
    return FuncFormatter(lambda value, _: units.amount(value, unit))


@rc_context(_STYLE)
def steps(
    title: str, unit: units.Unit, warmup: Sequence[Number], steady: Sequence[Number], span: int
) -> str:
    axes = _axes(title)
    colours = [BASE] * len(warmup) + [HEAD] * len(steady)
    axes.bar(range(1, len(colours) + 1), [*warmup, *steady], color=colours)
    axes.set_xlabel("step (warm-up in grey)" if span == 1 else f"groups of {span} steps")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    axes.yaxis.set_major_formatter(_formatter(unit))
    return _image(axes)


@rc_context(_STYLE)
def distributions(samples: Mapping[str, Sequence[float]], stored: float | None) -> str:
    axes = _axes("time per step", left=0.06)
    ends = [quantile(each, share) for each in samples.values() for share in (0, 0.95)]
    ends += [stored] if stored else []
    limits = min(ends) * 0.99, max(ends) * 1.01
    for name, each in samples.items():
        colour = BASE if name == "base" else HEAD
        axes.hist(
            each, bins=40, range=limits, color=colour, alpha=0.7, label=name, histtype="stepfilled"
        )
    if stored:
        axes.axvline(stored, color=BASE, linestyle="--", label="stored")
    axes.legend(frameon=False, fontsize=8)
    axes.set_yticks([])
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.xaxis.set_major_formatter(_formatter("seconds"))
    axes.set_xlabel("slowest 5% not shown")
    return _image(axes)


@rc_context(_STYLE)
def deltas(changes: Sequence[Delta]) -> str:
    axes = _axes("instructions per step, by function", 6.8, 0.9 + 0.2 * len(changes), left=0.55)
    values = [each.instructions for each in changes]
    axes.barh(range(len(values)), values, color=[WORSE if n > 0 else BETTER for n in values])
    axes.set_yticks(range(len(values)), [each.function[-55:] for each in changes], fontsize=8)
    axes.invert_yaxis()
    return _image(axes)


@rc_context(_STYLE)
def trend(title: str, unit: units.Unit, points: Sequence[tuple[str, Number]]) -> str:
    axes = _axes(f"{title}, by commit")
    axes.plot([value for _, value in points], marker="o", markersize=4, color=HEAD)
    ticks = sorted({0, len(points) // 2, len(points) - 1})
    axes.set_xticks(ticks, [points[n][0] for n in ticks])
    axes.set_ylim(bottom=0, top=1.15 * max(value for _, value in points) or 1)
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=unit == "count"))
    axes.yaxis.set_major_formatter(_formatter(unit))
    return _image(axes)

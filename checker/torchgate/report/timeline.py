"""Draws estimated timelines with their memory, one above the other and to one scale."""

from __future__ import annotations

from collections.abc import Mapping

from torchgate.model import units
from torchgate.model.baseline import Baseline
from torchgate.model.outline import MEMORY
from torchgate.report.charts import BASE, HEAD
from torchgate.report.svg import GRID, INK, Canvas

_LEFT, _WIDTH, _TRACK, _MEMORY = 90, 850, 16, 44


def chart(sides: Mapping[str, Baseline]) -> str:
    """Each bar is as high as its track is busy. Memory goes by the order of the ops."""
    longest, most = (
        max(side.cost.get(name, 0) for side in sides.values()) or 1
        for name in ("step_time", "device_memory")
    )
    heights = (30 + sum(_height(track) + 4 for track in side.timeline) for side in sides.values())
    canvas, y = Canvas("estimated timeline and memory over one step", 960, 24 + sum(heights)), 24.0
    for label, side in sides.items():
        seconds, memory = side.cost.get("step_time", 0), side.cost.get("device_memory", 0)
        figures = f"{units.duration(seconds)}, {units.amount(memory, 'bytes')} at the peak"
        canvas.text(_LEFT, y + 20, ": ".join(filter(None, (label, figures))), fill=INK)
        y += 30
        for track, digits in side.timeline.items():
            height, width = _height(track), _WIDTH * seconds / longest / len(digits)
            canvas.text(_LEFT - 8, y + height - 4, track, "end")
            canvas.box(_LEFT, y + height, width * len(digits), 1, GRID)
            tallest = height * (memory / most if track == MEMORY else 1)
            for n, bar in enumerate(tallest * int(digit) / 9 for digit in digits):
                colour = BASE if label == "before" else HEAD
                canvas.box(_LEFT + n * width, y + height - bar, width + 0.3, bar, colour)
            y += height + 4
    return canvas.url()


def _height(track: str) -> int:
    return _MEMORY if track == MEMORY else _TRACK

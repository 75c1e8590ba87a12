"""The few shapes of which the charts are made."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from xml.etree import ElementTree

from torchgate.report.text import inert

INK, QUIET, GRID = "#1f2328", "#59636e", "#d0d7de"
COLOURS = ("#0969da", "#cf222e", "#1a7f37", "#9a6700", "#8250df", "#bf3989", "#1b7c83", QUIET, INK)


class Canvas:
    def __init__(self, title: str, width: int, height: int) -> None:
        self.root = ElementTree.Element(
            "svg",
            {"font-family": "system-ui, sans-serif", "font-size": "11"},
            xmlns="http://www.w3.org/2000/svg",
            width=str(width),
            height=str(height),
        )
        self._add("text", x=0, y=15, fill=INK, font_size=13).text = title

    def text(self, x: float, y: float, text: str, anchor: str = "start", fill: str = QUIET) -> None:
        printable = "".join(each if each.isprintable() else "?" for each in inert(text))
        self._add("text", x=x, y=y, text_anchor=anchor, fill=fill).text = printable

    def box(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        self._add("rect", x=x, y=y, width=width, height=height, fill=colour)

    def dot(self, x: float, y: float, colour: str) -> None:
        self._add("circle", cx=x, cy=y, r=3, fill=colour)

    def line(
        self, points: Iterable[tuple[float, float]], colour: str, dashed: bool = False
    ) -> None:
        dashes = "4 3" if dashed else "none"
        self._add(
            "polyline", points=_path(points), stroke=colour, fill="none", stroke_dasharray=dashes
        )

    def area(self, points: Iterable[tuple[float, float]], colour: str) -> None:
        self._add("polygon", points=_path(points), fill=colour, fill_opacity=0.55, stroke=colour)

    def svg(self) -> str:
        return ElementTree.tostring(self.root, "unicode")

    def url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg().encode()).decode()}"

    def _add(self, tag: str, **values: str | float) -> ElementTree.Element:
        attributes = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.4g}"
            for name, value in values.items()
        }
        return ElementTree.SubElement(self.root, tag, attributes)


def _path(points: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)

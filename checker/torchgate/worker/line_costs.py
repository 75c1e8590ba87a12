"""Adds up figures by call stack, and turns them into one site for each line."""

from __future__ import annotations

import pickle
import tempfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum

from torchgate.model.fields import Number
from torchgate.model.snapshot import Location, Site
from torchgate.worker import frames
from torchgate.worker.frames import Frame, Stack

MAX_SITES_PER_FIGURE = 24
MAX_SHAPES = 64


class Naming(IntEnum):
    """A line is named after its op of the highest kind, and among those after the largest."""

    NOTHING = 0
    SET_UP = 1
    BYTES = 2
    FLOPS = 3
    SYNC = 4
    FALLBACK = 5


@dataclass
class Entry:
    figures: dict[str, Number] = field(default_factory=lambda: defaultdict(int))
    shapes: set[str] = field(default_factory=set)
    op: tuple[Naming, Number, str] = (Naming.NOTHING, 0, "sync")
    related: dict[str, Location] = field(default_factory=dict)


class LineCosts:
    def __init__(self) -> None:
        self.entries: dict[Stack, Entry] = defaultdict(Entry)
        self.per_step: set[str] = set()

    def save(self, folder: str) -> str:
        with tempfile.NamedTemporaryFile(dir=folder, prefix="lines-", delete=False) as file:
            pickle.dump(self, file)
        return file.name

    @staticmethod
    def load(path: str) -> LineCosts:
        with open(path, "rb") as file:
            lines: LineCosts = pickle.load(file)
        return lines

    def add_per_step(self, stack: Stack, figure: str, amount: Number) -> None:
        """The figure's sum will be divided by the number of steps."""
        self.per_step.add(figure)
        self.add(stack, figure, amount)

    def add(self, stack: Stack, figure: str, amount: Number) -> None:
        if stack and amount:
            self.entries[stack].figures[figure] += amount

    def name(self, stack: Stack, op: str, kind: Naming, size: Number = 0, shape: str = "") -> None:
        entry = self.entries[stack]
        entry.op = max(entry.op, (kind, size, op))
        if shape and len(entry.shapes) < MAX_SHAPES:
            entry.shapes.add(shape)

    def relate(self, stack: Stack, figure: str, location: Location) -> None:
        self.entries[stack].related.setdefault(figure, location)

    def sites(self, steps: int) -> tuple[Site, ...]:
        """Each line carries the figures of all the calls under it."""
        lines: dict[tuple[str, int], tuple[Frame, int, Entry]] = {}
        for stack, entry in self.entries.items():
            # A comprehension shares its line with the function that holds it.
            for depth, frame in enumerate({frame[:2]: frame for frame in stack}.values()):
                _, least, line = lines.get(frame[:2], (frame, depth, Entry()))
                lines[frame[:2]] = frame, min(least, depth), line
                for figure, amount in entry.figures.items():
                    line.figures[figure] += amount
                line.shapes |= entry.shapes
                line.op = max(line.op, entry.op)
                if not depth:
                    line.related.update(entry.related)
        sites = [_site(*lines[place], steps, self.per_step) for place in sorted(lines)]
        kept: set[int] = set()
        for figure in {figure for site in sites for figure in site.figures}:
            holders = [n for n, site in enumerate(sites) if figure in site.figures]
            holders.sort(key=lambda n, figure=figure: -sites[n].figures[figure])  # type: ignore[misc]
            kept.update(holders[:MAX_SITES_PER_FIGURE])
        return tuple(sites[n] for n in sorted(kept))


def _site(frame: Frame, depth: int, line: Entry, steps: int, per_step: set[str]) -> Site:
    shapes = "\n".join(sorted(line.shapes)).encode()
    figures = {
        figure: round(amount / steps, 2) if figure in per_step else amount
        for figure, amount in sorted(line.figures.items())
    }
    shape = f"{zlib.crc32(shapes):08x}"[:6] if shapes else ""
    return Site(frames.location(frame), line.op[2], shape, depth, figures, line.related)

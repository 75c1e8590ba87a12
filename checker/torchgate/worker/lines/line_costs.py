"""Adds up figures by call stack, and turns them into one site for each line."""

from __future__ import annotations

import pickle
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from torchgate.analysis.base import Naming
from torchgate.model.fields import Number
from torchgate.model.snapshot import LibraryLine, Location, Site
from torchgate.model.units import rounded
from torchgate.trace.stacks import Frame, Stack
from torchgate.worker.lines import frames

MAX_SITES_PER_FIGURE = 24
MAX_LIBRARY_LINES_PER_FIGURE = 8
MAX_MODULES_PER_FIGURE = 12
MAX_SHAPES = 64
K = TypeVar("K", str, Frame, tuple[str, int])


@dataclass
class Entry:
    figures: dict[str, Number] = field(default_factory=lambda: defaultdict(int))
    shapes: set[str] = field(default_factory=set)
    op: tuple[Naming, Number, str] = (Naming.NOTHING, 0, "sync")
    related: dict[str, Location] = field(default_factory=dict)
    # For a line: the shares of the library's lines under it, and that of its own ops.
    inside: dict[Frame, Entry] = field(default_factory=dict)
    own: Entry | None = None

    def add(self, other: Entry) -> None:
        for figure, amount in other.figures.items():
            self.figures[figure] += amount


class LineCosts:
    def __init__(self) -> None:
        self.entries: dict[Stack, Entry] = defaultdict(Entry)
        self.per_step: set[str] = set()
        # One step's Python calls, in the order in which their lines first ran.
        self.python_calls: dict[Stack, int] = {}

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
        if amount and stack != ():
            self.entries[stack].figures[figure] += amount

    def name(self, stack: Stack, op: str, kind: Naming, size: Number = 0, shape: str = "") -> None:
        entry = self.entries[stack]
        entry.op = max(entry.op, (kind, size, op))
        if shape and len(entry.shapes) < MAX_SHAPES:
            entry.shapes.add(shape)

    def relate(self, stack: Stack, figure: str, location: Location) -> None:
        self.entries[stack].related.setdefault(figure, location)

    def locations(self, stack: Stack, most: int) -> tuple[Location, ...]:
        return frames.locations(stack, most)

    def sites(self, steps: int) -> tuple[Site, ...]:
        """Each line carries the figures of all the calls under it."""
        lines: dict[tuple[str, int], tuple[Frame, int, Entry]] = {}
        for stack, entry in self.entries.items():
            library = frames.details(stack)[0]
            # A comprehension shares its line with the function that holds it.
            own = {frame[:2]: frame for frame in stack or filter(None, [library])}
            for depth, frame in enumerate(own.values()):
                _, least, line = lines.get(frame[:2], (frame, depth, Entry()))
                lines[frame[:2]] = frame, min(least, depth), line
                line.add(entry)
                line.shapes |= entry.shapes
                line.op = max(line.op, entry.op)
                if not depth:
                    line.related.update(entry.related)
                    line.own = line.own or Entry()
                    line.own.add(entry)
                    if library and stack:
                        line.inside.setdefault(library, Entry()).add(entry)
        kept = _largest({place: each[2] for place, each in lines.items()}, MAX_SITES_PER_FIGURE)
        return tuple(self._site(*lines[place], steps) for place in kept)

    def modules(self, steps: int) -> dict[str, dict[str, Number]]:
        """Each module carries only what no module inside it does."""
        totals: dict[str, Entry] = defaultdict(Entry)
        for stack, entry in self.entries.items():
            if module := frames.details(stack)[1]:
                totals[module].add(entry)
        kept = _largest(totals, MAX_MODULES_PER_FIGURE)
        return {module: self._figures(totals[module], steps) for module in kept}

    def _site(self, frame: Frame, depth: int, line: Entry, steps: int) -> Site:
        shapes = "\n".join(sorted(line.shapes)).encode()
        shape = f"{zlib.crc32(shapes):08x}"[:6] if shapes else ""
        inside = tuple(
            LibraryLine(frames.library_location(each), self._figures(line.inside[each], steps))
            for each in _largest(line.inside, MAX_LIBRARY_LINES_PER_FIGURE)
        )
        in_library = frames.library_path(frame[0])
        at = (
            replace(frames.library_location(frame), note="")
            if in_library
            else frames.location(frame)
        )
        figures, own = self._figures(line, steps), self._figures(line.own or line, steps)
        own = {} if own == figures else dict.fromkeys(figures, 0) | own
        return Site(at, line.op[2], shape, depth, figures, line.related, inside, own)

    def _figures(self, entry: Entry, steps: int) -> dict[str, Number]:
        return {
            figure: rounded(figure, amount / steps if figure in self.per_step else amount)
            for figure, amount in sorted(entry.figures.items())
        }


def _largest(entries: Mapping[K, Entry], most: int) -> list[K]:
    """In order, the keys that are among the largest holders of any figure."""
    holders: dict[str, list[tuple[Number, K]]] = defaultdict(list)
    for key, entry in entries.items():
        for figure, amount in entry.figures.items():
            holders[figure].append((-amount, key))
    return sorted({key for own in holders.values() for _, key in sorted(own)[:most]})

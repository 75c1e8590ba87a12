"""Turns figures by call stack into one site for each line, and into figures for each module."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from torchgate.model.fields import Number
from torchgate.model.snapshot import LibraryLine, Result, Site
from torchgate.model.units import rounded
from torchgate.trace.lines import LineCosts, Share
from torchgate.trace.stacks import Frame, details
from torchgate.trace.trace import Source

MAX_SITES_PER_FIGURE = 24
MAX_LIBRARY_LINES_PER_FIGURE = 8
MAX_MODULES_PER_FIGURE = 12

K = TypeVar("K", str, Frame, tuple[str, int])


@dataclass
class _Line:
    frame: Frame
    depth: int
    # With all the calls under it, for its own ops, and for each of the library's lines under it.
    whole: Share = field(default_factory=Share)
    own: Share | None = None
    inside: dict[Frame, Share] = field(default_factory=lambda: defaultdict(Share))


def with_sites(
    result: Result, costs: LineCosts, steps: int, source_of: Callable[[Frame], Source]
) -> Result:
    """Each module carries only what no module inside it does."""

    def figures(share: Share) -> dict[str, Number]:
        return {
            figure: rounded(figure, amount / steps if figure in costs.per_step else amount)
            for figure, amount in sorted(share.figures.items())
        }

    def site(line: _Line) -> Site:
        shapes = "\n".join(sorted(line.whole.shapes)).encode()
        shape = f"{zlib.crc32(shapes):08x}"[:6] if shapes else ""
        inside = tuple(
            LibraryLine(source_of(each).at, figures(line.inside[each]))
            for each in _largest(line.inside, MAX_LIBRARY_LINES_PER_FIGURE)
        )
        at, around = source_of(line.frame)
        related = line.whole.related | (around if line.own else {})
        if not (line.own and line.own.figures.keys() & {"output_bytes", "peak_memory"}):
            related.pop("kept", None)
        whole, own = figures(line.whole), figures(line.own or line.whole)
        own = {} if own == whole else dict.fromkeys(whole, 0) | own
        at = replace(at, note="")
        return Site(at, line.whole.op[2], shape, line.depth, whole, related, inside, own)

    lines, modules = _lines(costs), defaultdict[str, Share](Share)
    for stack, share in costs.shares.items():
        if module := details(stack)[1]:
            modules[module].add(share)
    kept = _largest({place: line.whole for place, line in lines.items()}, MAX_SITES_PER_FIGURE)
    return replace(
        result,
        sites=tuple(site(lines[place]) for place in kept),
        modules={e: figures(modules[e]) for e in _largest(modules, MAX_MODULES_PER_FIGURE)},
    )


def _lines(costs: LineCosts) -> dict[tuple[str, int], _Line]:
    lines: dict[tuple[str, int], _Line] = {}
    for stack, share in costs.shares.items():
        library = details(stack)[0]
        # A comprehension shares its line with the function that holds it.
        frames = {frame[:2]: frame for frame in stack or filter(None, [library])}
        for depth, (place, frame) in enumerate(frames.items()):
            line = lines.setdefault(place, _Line(frame, depth))
            line.frame, line.depth = frame, min(line.depth, depth)
            line.whole.add(share)
            if not depth:
                line.whole.related.update(share.related)
                line.own = line.own or Share()
                line.own.add(share)
                if library and stack:
                    line.inside[library].add(share)
    return lines


def _largest(shares: Mapping[K, Share], most: int) -> list[K]:
    """In order, the keys that are among the largest holders of any figure."""
    holders: dict[str, list[tuple[Number, K]]] = defaultdict(list)
    for key, share in shares.items():
        for figure, amount in share.figures.items():
            holders[figure].append((-amount, key))
    return sorted({key for own in holders.values() for _, key in sorted(own)[:most]})

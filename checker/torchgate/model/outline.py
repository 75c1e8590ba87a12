"""A timeline in a few lines of digits, which a baseline keeps so that a report can draw it."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.snapshot import Result
from torchgate.model.timeline import Span

BINS = 60
MOST_TRACKS = 6
MEMORY = "memory"


def outline(result: Result) -> dict[str, str]:
    """From 0 to 9: how busy a track is in each part of the step, or how high the memory."""
    if not result.timeline:
        return {}
    tracks = list(result.timeline.tracks.items())[:MOST_TRACKS]
    end = max((span.start + span.seconds for _, spans in tracks for span in spans), default=0)
    lines = {name: _digits(_busy(spans, end / BINS)) for name, spans in tracks if end}
    if peak := max(result.memory, default=0):
        count = len(result.memory)
        parts = (
            result.memory[n * count // BINS : -(-(n + 1) * count // BINS)] for n in range(BINS)
        )
        lines[MEMORY] = _digits([max(part) / peak for part in parts])
    return lines


def _busy(spans: Sequence[Span], width: float) -> list[float]:
    shares = [0.0] * BINS
    for span in (each for each in spans if each.bound != "waiting"):
        first, last = span.start / width, (span.start + span.seconds) / width
        for n in range(int(first), min(int(last) + 1, BINS)):
            shares[n] += min(last, n + 1) - max(first, n)
    return shares


def _digits(shares: Sequence[float]) -> str:
    return "".join(str(round(9 * min(each, 1))) for each in shares)

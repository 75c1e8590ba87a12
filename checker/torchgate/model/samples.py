"""Summaries of timing samples."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.timings import Round, Timing

# Interference only ever adds time, so a low quantile stays put when a median moves.
LOW = 0.05


def quantile(samples: Sequence[float], share: float) -> float:
    ordered = sorted(samples)
    position = share * (len(ordered) - 1)
    below = int(position)
    above = min(below + 1, len(ordered) - 1)
    return ordered[below] + (ordered[above] - ordered[below]) * (position - below)


def median_and_iqr(samples: Sequence[float]) -> tuple[float, float]:
    return quantile(samples, 0.5), quantile(samples, 0.75) - quantile(samples, 0.25)


def timing_of(rounds: Sequence[Round]) -> Timing:
    """The median and IQR are those of the quietest round."""
    median, iqr = min(median_and_iqr(each.samples) for each in rounds)
    return Timing(median, iqr, tuple(rounds))


def peaks(series: Sequence[int], most: int = 120) -> tuple[int, ...]:
    """A series in at most so many even parts, each as high as its highest point."""
    size = -(-len(series) // most) or 1
    return tuple(max(series[n : n + size]) for n in range(0, len(series), size))

"""Quantities as people read them."""

from __future__ import annotations

import math
from typing import Literal

from torchgate.model.fields import Number
from torchgate.model.report import Comparison

KIB = 1024
Unit = Literal["count", "bytes", "flops", "seconds"]

_TIME = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_BYTES = ((2.0**40, "TiB"), (2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"))
_FLOPS = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def _digits(value: float, digits: int) -> str:
    decimals = digits - 1 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{value:.{max(decimals, 0)}f}"


def duration(seconds: float, noise: float | None = None, digits: int = 3) -> str:
    """Given `noise`, stop at its first digit, within two to four significant digits."""
    if noise and seconds > 0:
        digits = min(max(math.floor(math.log10(seconds)) - math.floor(math.log10(noise)) + 1, 2), 4)
    seconds = float(f"{seconds:.{digits}g}")
    scale, unit = next((step for step in _TIME if seconds >= step[0]), _TIME[-1])
    return f"{_digits(round(seconds / scale, 9), digits)} {unit}"


def amount(value: Number, unit: Unit = "count") -> str:
    if unit == "seconds":
        return duration(value)
    for scale, suffix in {"bytes": _BYTES, "flops": _FLOPS}.get(unit, ()):
        if value >= scale:
            return f"{_digits(value / scale, 3)} {suffix}"
    text = f"{value:,.2f}".rstrip("0").rstrip(".")
    return f"{text} B" if unit == "bytes" else text


def share(value: float) -> str:
    """To two digits, down to a hundredth of a percent."""
    return f"{value:,.{0 if value >= 0.1 else 1 if value >= 0.01 else 2}%}"


def spread(median: float, iqr: float) -> str:
    return f"{duration(median, iqr)} (IQR {duration(iqr, digits=2)})"


def ratio(timing: Comparison) -> str:
    """The ratio and its interval, to the decimals that the interval's width supports."""
    if timing.lower is None or timing.upper is None:
        return f"×{timing.ratio:.2f}"
    width = timing.upper - timing.lower
    decimals = 1 if width > 1 else 2 if width > 0.1 else 3
    low, mid, high = (f"{x:.{decimals}f}" for x in (timing.lower, timing.ratio, timing.upper))
    return f"×{mid} [{low}, {high}]"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(figure: str, value: float) -> float:
    """As it is stored. A figure in seconds, and its parts, have names such as `device_time`."""
    is_small = figure.startswith("input_size.") and value < 10
    is_time = figure.partition(".")[0].endswith("_time")
    return float(f"{value:.4g}") if is_time or is_small else round(value, 2)


def rate(value: float) -> str:
    """To three digits."""
    return amount(float(f"{value:.3g}")) if value >= 1 else f"{value:.3g}"


def long_duration(seconds: float) -> str:
    for scale, least, unit in ((86_400, 2, "days"), (3600, 2, "hours"), (60, 2, "minutes")):
        if seconds >= least * scale:
            return f"{amount(float(f'{seconds / scale:.2g}'))} {unit}"
    return duration(seconds, digits=2)

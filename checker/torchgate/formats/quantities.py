"""Reads durations, shares and sizes as people type them."""

from __future__ import annotations

import math
import re
import unicodedata

_QUANTITY = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\D*)")
SECONDS = {"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0}
SHARE = {"%": 0.01}
BYTES = {"b": 1.0, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
BYTES |= {"kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30, "tib": 2.0**40}


def split(value: object) -> tuple[float, str]:
    """The number and its unit, in lower case."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    match = _QUANTITY.fullmatch(text)
    if not match or not math.isfinite(float(match[1])):
        hint = "; write it with a decimal point and no separators" if "," in text else ""
        raise ValueError(f"{value!r} is not a number of at least 0 with an optional unit{hint}")
    return float(match[1]), match[2].lower()


def scaled(value: object, units: dict[str, float], example: str) -> float:
    number, unit = split(value)
    if unit and unit not in units:
        raise ValueError(f"{value!r} has an unknown unit; write it like {example}")
    result = float(f"{number * units.get(unit, 1.0):.12g}")
    if result and not 1e-15 <= result <= 1e15:
        raise ValueError(f"{value!r} is out of range")
    return result


def seconds(value: object) -> float:
    """A bare number is in seconds."""
    return scaled(value, SECONDS, "2.19 us, with ns, us, ms or s")


def positive_seconds(value: object) -> float:
    if (result := seconds(value)) <= 0:
        raise ValueError("must be more than 0")
    return result


def share(value: object) -> float:
    if (result := scaled(value, SHARE, "97%")) <= 0:
        raise ValueError("must be more than 0")
    return result

"""The fields of a chip, as people type them."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from torchgate.estimate.gpu.kinds import KINDS, LATENCY
from torchgate.formats import quantities
from torchgate.formats.document import suggestion

_MOST_BYTES = 1 << 48
_PRECISIONS = ("tf32", "float8", "int8", "float4", "float32", "float64")
_LINKS = ("bus", "link", "network")
# The fields that go into a GPU's `Rates`, each with its name there.
RATES = {"flops": "half"} | {name: name for name in (*_PRECISIONS, *_LINKS)}


def _flops(text: str) -> float:
    if not (
        match := re.fullmatch(r"\s*(\d{1,6}(?:\.\d+)?)\s*T(FL)?OP(S|/s)\s*", text, re.IGNORECASE)
    ) or not float(match[1]):
        raise ValueError(f"{text} is no rate; write it like 835 TFLOPS")
    return float(match[1]) * 1e12


def _label(text: str) -> str:
    if not (text.strip() and text.isascii() and text.isprintable()):
        raise ValueError("a label is one line of ASCII")
    return text.strip()


def _capability(value: object) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([7-9]|1\d)(?:\.(\d))?", str(value))):
        raise ValueError(f"{value} is no compute capability from 7.0 on, such as 8.9")
    return int(match[1]), int(match[2] or 0)


def _bytes(example: str, text: str) -> int:
    """A bare number would be bytes, which nobody means."""
    size = quantities.scaled(text, quantities.BYTES, example)
    return _in_range(size if quantities.split(text)[1] else 0, text, example)


def _rate(example: str, text: str) -> int:
    """In bytes a second. A small b after a capital, as in Gb/s, means bits, and so does bps."""
    found = re.fullmatch(r"(.*?)(bits?|[Bb]ytes?|[Bb])?\s*(ps|/\s*s(?:ec)?)?\s*", text, re.DOTALL)
    assert found
    amount, unit, per = found[1], found[2] or "", found[3]
    is_bits = unit.startswith("bit") or (unit == "b" and (per == "ps" or amount != amount.lower()))
    size = quantities.scaled(f"{amount}B", quantities.BYTES, example) if unit else 0
    return _in_range(size / 8 if is_bits else size, text, example)


def _in_range(size: float, text: str, example: str) -> int:
    if not 1 << 10 <= size <= _MOST_BYTES:
        raise ValueError(f"{text} is out of range, or has no unit; write it like {example}")
    return round(size)


def _watts(value: object) -> float:
    if not 10 <= (watts := quantities.scaled(value, {"w": 1, "kw": 1000}, "500 W")) <= 10_000:
        raise ValueError(f"{value} is out of range; write it like 500 W")
    return watts


def _price(value: object) -> float:
    number = r"\s*[$€£]?\s*(\d{1,6}(?:\.\d+)?)\s*[$€£]?\s*(/\s*h(ou)?r?)?\s*"
    if not (match := re.fullmatch(number, str(value))):
        raise ValueError(f"{value} is no price for an hour; write it like 2.50")
    return float(match[1])


def _corrections(given: dict[str, float]) -> tuple[tuple[str, float], ...]:
    for kind in given.keys() - {*KINDS, LATENCY}:
        raise ValueError(f"{kind} is no kind of kernel; {suggestion(kind, list(KINDS))}")
    return tuple(sorted((kind, float(factor)) for kind, factor in given.items()))


FIELDS: dict[str, Callable[[Any], Any]] = {
    "label": _label,
    "timed_as": str,
    "capability": _capability,
    **dict.fromkeys(("multiprocessors", "host_cores", "linked", "slices"), int),
    "memory": partial(_bytes, "94 GiB"),
    "context": partial(_bytes, "500 MiB"),
    "cache": partial(_bytes, "50 MiB"),
    "bandwidth": partial(_rate, "2.4 TB/s"),
    **dict.fromkeys(("power", "rated_power"), _watts),
    "price": _price,
    "corrections": _corrections,
    **dict.fromkeys(("flops", *_PRECISIONS), _flops),
    **dict.fromkeys(_LINKS, partial(_rate, "50 GB/s or 400 Gb/s")),
}

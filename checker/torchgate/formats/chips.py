"""Reads the policy's own chips."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torchgate.estimate import chips
from torchgate.formats import quantities
from torchgate.formats.document import Document
from torchgate.model.chips import CHIP_PATTERN, Chip, device_of_chip

_MOST_BYTES = 1 << 48
_RATES = ("flops", "link", "network", "bus")
_GPU_ONLY = {"capability", "multiprocessors", "cache", "network", "bus"}


def read(document: Document, name: str, entry: dict[str, Any]) -> Chip:
    place = "chips", name
    like = document.parse((*place, "like"), partial(_like, name), entry.get("like"))
    for field in entry.keys() & _GPU_ONLY if like.tpu else ():
        document.parse((*place, field), _refuse_on_tpu, field)
    fields = {
        field: document.parse((*place, field), _FIELDS[field], value)
        for field, value in entry.items()
        if field != "like"
    }
    rates = {field: fields.pop(field) for field in _RATES if field in fields}
    return replace(_with_rates(like, rates), name=name, **fields)


def _refuse_on_tpu(field: str) -> None:
    raise ValueError(f"only a GPU has a {field}")


def _with_rates(chip: Chip, given: dict[str, Any]) -> Chip:
    if chip.tpu:
        flops, link = given.get("flops", chip.flops), given.get("link", chip.tpu.link_bandwidth)
        return replace(chip, tpu=replace(chip.tpu, flops=flops, link_bandwidth=link))
    assert chip.rates
    scale = given.pop("flops", chip.flops) / chip.flops
    precisions = "bfloat16", "tf32", "float8", "float32", "float64"
    scaled = {name: getattr(chip.rates, name) * scale for name in precisions}
    return replace(chip, rates=replace(chip.rates, **scaled, **given))


def _flops(text: str) -> float:
    if not (
        match := re.fullmatch(r"\s*(\d{1,6}(?:\.\d+)?)\s*TFLOP(S|/s)\s*", text, re.IGNORECASE)
    ) or not float(match[1]):
        raise ValueError(f"{text} is no rate; write it like 835 TFLOPS")
    return float(match[1]) * 1e12


def _like(name: str, like: str | None) -> Chip:
    if not re.fullmatch(CHIP_PATTERN, name):
        raise ValueError("a chip's name has up to 40 small letters, digits, - and _")
    if like is None and name not in chips.CHIPS:
        raise ValueError("say which listed chip it is most like, as in `like: h100`")
    chip = chips.find(like or name, {})
    if chip.device != device_of_chip(name):
        raise ValueError(
            f"the names of TPUs, and no others, start as in {chip.name if chip.tpu else 'v6e'}-own"
        )
    return chip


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


_FIELDS: dict[str, Callable[[Any], Any]] = {
    "label": _label,
    "capability": _capability,
    "multiprocessors": int,
    "host_cores": int,
    "memory": partial(_bytes, "94 GiB"),
    "cache": partial(_bytes, "50 MiB"),
    "bandwidth": partial(_rate, "2.4 TB/s"),
    "flops": _flops,
    **dict.fromkeys(("link", "network", "bus"), partial(_rate, "50 GB/s or 400 Gb/s")),
}

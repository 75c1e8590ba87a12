"""Reads the policy file."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any

from torchgate.formats import chips, files, quantities, yaml_text
from torchgate.formats.document import Document, Place, suggestion
from torchgate.model import formulas
from torchgate.model.chips import KernelCost
from torchgate.model.expectation import Expectation, several
from torchgate.model.policy import POLICY_VERSION, Policy, Settings, Tolerance
from torchgate.rules import SETTINGS

_TEXT_KEYS = ("required_targets", "renames", "allow_fallbacks", "changed", "unchanged", "except")
_NAMES = sorted(SETTINGS)


def read(path: Path) -> Policy:
    return decode(path, files.read(path, yaml_text.MAX_BYTES))


def decode(file: object, data: bytes) -> Policy:
    document = yaml_text.parse(file, data, _TEXT_KEYS)
    if document.data is None:
        return Policy()
    document.validate("policy", POLICY_VERSION)
    top = document.data
    return Policy(
        _settings(document, (), top),
        {
            pattern: _settings(document, ("workloads", pattern), own)
            for pattern, own in top.get("workloads", {}).items()
        },
        several(top.get("required_targets")),
        top.get("renames", {}),
        {name: chips.read(document, name, own) for name, own in top.get("chips", {}).items()},
        tuple(_kernel(document, *each) for each in top.get("kernels", {}).items()),
    )


def _kernel(document: Document, pattern: str, entry: dict[str, Any]) -> KernelCost:
    place = "kernels", pattern
    if not entry.keys() - {"precision"}:
        raise document.error(place, "give its flops, its bytes or its time")
    flops, moved = (
        document.parse((*place, name), formulas.checked, str(entry.get(name, "")))
        for name in ("flops", "bytes")
    )
    seconds = document.parse((*place, "time"), _time, entry.get("time", 0))
    return KernelCost(pattern, flops, moved, seconds, entry.get("precision", ""))


def _time(value: object) -> float:
    if quantities.split(value)[0] and not quantities.split(value)[1]:
        raise ValueError(f"{value} needs a unit; write it like 20 us")
    return quantities.seconds(value)


def _settings(document: Document, place: Place, data: dict[str, Any]) -> Settings:
    for section in ("tolerances", "severities"):
        for name in data.get(section, {}):
            document.parse((*place, section, name), _check_name, name)
    return Settings(
        {
            name: document.parse((*place, "tolerances", name), partial(_tolerance, name), value)
            for name, value in data.get("tolerances", {}).items()
        },
        data.get("severities", {}),
        several(data.get("allow_fallbacks")),
        tuple(
            document.parse((*place, "expect", index), _expectation, entry)
            for index, entry in enumerate(data.get("expect", ()))
        ),
    )


def _check_name(name: str) -> None:
    """torch_xla's own counters have a namespace or start with a capital."""
    is_counter = re.search(r"::|[*?]|^[A-Z]", name) and name.lower() not in _NAMES
    if name not in _NAMES and not is_counter:
        raise ValueError(f"unknown metric or rule; {suggestion(name, _NAMES)}")


def _tolerance(name: str, value: object) -> Tolerance:
    number, unit = quantities.split(value)
    if unit == "%":
        return Tolerance(relative=number / 100)
    if SETTINGS.get(name) == "seconds":
        if number and not unit:
            raise ValueError(f"{value} needs a unit; write a share like 5% or a time like 50 ns")
        return Tolerance(absolute=quantities.seconds(value))
    if not unit and number < 1:
        return Tolerance(relative=number)
    if not unit and not number.is_integer():
        raise ValueError(f"{value} is ambiguous; write a share like 10% or a whole amount")
    return Tolerance(absolute=quantities.scaled(value, quantities.BYTES, "10%, 2 or 64 KiB"))


def _expectation(entry: dict[str, Any]) -> Expectation:
    kinds = [kind for kind in ("changed", "unchanged", "counters") if kind in entry]
    if len(kinds) != 1 or ("at_most" in entry) != (kinds == ["counters"]):
        raise ValueError("give one of changed, unchanged, or counters with at_most")
    exceptions = several(entry.get("except"))
    for pattern in (entry[kinds[0]], *exceptions):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
    return Expectation(
        entry[kinds[0]], 0 if "unchanged" in entry else entry.get("at_most"), exceptions
    )

"""The names, in a result's `cost`, of the kernels that have no price."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from torchgate.model.fields import Number

# Their calls in a step. It has a part for each name, code and shapes.
UNPRICED = "unpriced"
MOST = "unpriced_time"
# From this share of the device's time on, an estimate is called a lower bound.
MUCH = 0.02


def plain(name: str) -> str:
    return re.sub(r"[^\w:]", "_", name)[:60]


def of_lines(name: str) -> str:
    """The figure under which a line has its calls."""
    return f"{UNPRICED}.{plain(name)}"


def part(name: str, code: int, shapes: int) -> str:
    return f"{of_lines(name)}.{code & 0xFFFFFF:06x}.{shapes & 0xFFFFFF:06x}"


def most(name: str) -> str:
    """The most seconds that its calls can take. It is left out if there is no such limit."""
    return f"{MOST}.{plain(name)}"


def calls(cost: Mapping[str, Number]) -> dict[str, Counter[tuple[str, str]]]:
    """By name, and then by the digests of code and shapes."""
    found: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for key, count in cost.items():
        match key.split("."):
            case [figure, name, code, shapes] if figure == UNPRICED:
                found[name][code, shapes] += count  # type: ignore[assignment]
    return found


def share(cost: Mapping[str, Number]) -> float:
    """Of the device's time, with each at the least that it takes."""
    return round(cost.get("device_time.unmodelled", 0) / (cost.get("device_time") or 1), 4)

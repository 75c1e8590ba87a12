"""What the rise in a figure costs on a virtual chip, by the two sides' estimates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from torchgate.estimate import host
from torchgate.model.fields import Number
from torchgate.model.names import DYNAMO_INPUT_SYNC
from torchgate.model.policy import Settings, Tolerance
from torchgate.model.snapshot import Result
from torchgate.rules.figure import BeforeAfter, Change

STEP_TIME = "step_time"
# The policy's name for the share of a step under which a rise is only a note.
NEGLIGIBLE = "negligible_cost"
# Seconds decide the figures in these three groups. Each here has its own part of `exposed_time`.
_OWN = {
    **dict.fromkeys(("host_syncs", "bytes_from_device"), "syncs"),
    **dict.fromkeys(("transfers_to_device", "bytes_to_device"), "uploads"),
    **dict.fromkeys(("pageable_copies", "blocking_copies"), "uploads"),
    **dict.fromkeys(("collectives", "collective_bytes"), "collectives"),
}
# These are charged the step's rise, less the waits that the first group explains.
_WORK = ("flops", "wide_flops", "unfused_attention", "non_flash_attention")
# These are charged the same, less what a matmul's precision or alignment has added.
_SIZE = (
    *("kernels", "dispatched_ops", "traced_ops", "optimizer_ops", "converted_elements"),
    *("bytes_moved", "compiled_bytes", "compiled_kernels", "external_calls"),
    *("executions", DYNAMO_INPUT_SYNC),
)
_PYTHON = "python_calls"
_WORK_SOURCE = "work"
_MOST_LOGGED = 64 << 10
# These fail whatever they cost. A compile is not part of the estimate, and has a round price.
_ALWAYS_FAILING = {"cache_flushes": "allocator", "cudnn_searches": "searches"}
_COMPILES = ("compiles", "dynamo_recompiles")


class Price(NamedTuple):
    """Figures with the same `source` have the same seconds, which count once."""

    source: str
    seconds: float
    # Whether the figure may pass for costing little.
    decides: bool = False
    # Whether its seconds come on top of the step's estimate.
    is_outside: bool = False


def price_of(change: Change, sides: BeforeAfter) -> Price | None:
    """None if the estimates say nothing about it."""
    name = change.figure.name
    if change.seconds is not None:
        return Price(name, change.seconds, is_outside=True)
    if name in _COMPILES:
        compiles = (change.after - change.before) / (sides.new.steps or 1)
        return Price("compiles", compiles * host.COMPILE, is_outside=True)
    if not sides.has(STEP_TIME):
        return None
    if name in _ALWAYS_FAILING:
        return Price(name, _exposed(sides, _ALWAYS_FAILING[name]))
    if name in _OWN:
        # One kind of wait may have replaced another, so charge no more than all waits grew by.
        own, every = _exposed(sides, _OWN[name]), _exposed(sides, *sorted(set(_OWN.values())))
        # A download larger than a logged value feeds work on the host, whose time is unknown.
        is_known = name != "bytes_from_device" or change.size <= _MOST_LOGGED * sides.new.steps
        return Price(_OWN[name], min(own, max(every, 0)) if change.worse else own, is_known)
    if name not in (*_WORK, *_SIZE, _PYTHON):
        return None
    stalls = _exposed(sides, "uploads", "collectives", *_ALWAYS_FAILING.values())
    stalls += _exposed(sides, "syncs") * (sides.rise("host_syncs") > 0)
    seconds = sides.rise(STEP_TIME) - max(stalls, 0)
    if name not in _WORK:
        seconds -= max(_exposed(sides, "float32", "alignment"), 0)
    if name == _PYTHON:
        seconds = min(seconds, _exposed(sides, "python"), key=abs if not change.worse else None)
    # A kernel that has no model may take any time.
    is_known = name == _PYTHON or sides.rise("device_time.unmodelled") <= 0
    return Price(_WORK_SOURCE, seconds, is_known)


def is_negligible(price: Price, names: tuple[str, ...], sides: BeforeAfter) -> bool:
    """A figure for which the policy has a tolerance or a severity, under `names`, is strict."""
    settings = sides.settings
    if not price.decides or settings.mentions(*names):
        return False
    return max(price.seconds, 0) < negligible(sides.before[STEP_TIME], settings)


def negligible(step: Number, settings: Settings) -> float:
    """The seconds under which a cost does not matter."""
    return (settings.tolerances.get(NEGLIGIBLE) or Tolerance(0.01)).allowance(step)


def is_too_small(name: str, saved: float, step: Number, settings: Settings) -> bool:
    """Whether a profile need not ask for a fix."""
    return name in _OWN and saved < negligible(step, settings)


def excusable(change: Change, price: Price, sides: BeforeAfter) -> float:
    """Return the seconds that a rise can explain: a tenth more of a count, a tenth of a step."""
    if price.source != _WORK_SOURCE or not change.before:
        return price.seconds
    return min(price.seconds, sides.before[STEP_TIME] * change.size / change.before)


def saving(name: str, amount: Number, result: Result) -> float | None:
    """What a step would gain if this figure, which has `amount`, were gone."""
    if name in _COMPILES:
        return amount * host.COMPILE / (result.steady.steps or 1)
    if name.startswith("exposed_time."):
        return amount
    causes: Mapping[str, str] = _OWN | _ALWAYS_FAILING | {_PYTHON: "python"}
    return result.cost.get(f"exposed_time.{causes[name]}", 0) if name in causes else None


def _exposed(sides: BeforeAfter, *causes: str) -> float:
    return sides.rise(*(f"exposed_time.{cause}" for cause in causes))

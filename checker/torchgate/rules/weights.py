"""What a change in the ordinary step weighs on a virtual chip, by the two sides' estimates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from torchgate.estimate import host
from torchgate.model.fields import Number
from torchgate.model.names import DYNAMO_INPUT_SYNC
from torchgate.model.policy import EPSILON, Settings, Tolerance
from torchgate.model.snapshot import Result
from torchgate.model.targets import is_virtual
from torchgate.rules.figure import BeforeAfter, Change, Weight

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


def estimated(
    change: Change, size: Number, rule: str, default: Tolerance, sides: BeforeAfter
) -> Weight:
    """`size` is the part of the change that is its own, and `default` its usual tolerance."""
    weight = _seconds(change, sides) if is_virtual(sides.result.target) else Weight()
    if weight.seconds is None:
        return weight
    step, seconds = sides.before.get(STEP_TIME, 0), weight.seconds
    is_negligible = weight.is_known and max(seconds, 0) < negligible(step, sides.settings)
    # A rise that only the policy lets pass may make the step that much longer.
    is_beyond = change.worse and size > default.allowance(change.before) + EPSILON
    if weight.source == _WORK_SOURCE and change.before:
        seconds = min(seconds, step * change.size / change.before)
    is_let_through = is_beyond and sides.settings.mentions(change.figure.name, rule)
    effects = {STEP_TIME: max(seconds, 0)} if is_let_through else {}
    return replace(weight, is_negligible=is_negligible, effects=effects)


def _seconds(change: Change, sides: BeforeAfter) -> Weight:
    name = change.figure.name
    if name in _COMPILES:
        compiles = (change.after - change.before) / (sides.new.steps or 1)
        return Weight(compiles * host.COMPILE, "compiles", is_outside=True)
    if not sides.has(STEP_TIME):
        return Weight()
    if name in _ALWAYS_FAILING:
        return Weight(_exposed(sides, _ALWAYS_FAILING[name]), name)
    if name in _OWN:
        # One kind of wait may have replaced another, so charge no more than all waits grew by.
        own, every = _exposed(sides, _OWN[name]), _exposed(sides, *sorted(set(_OWN.values())))
        # A download larger than a logged value feeds work on the host, whose time is unknown.
        is_known = name != "bytes_from_device" or change.size <= _MOST_LOGGED * sides.new.steps
        return Weight(
            min(own, max(every, 0)) if change.worse else own, _OWN[name], is_known=is_known
        )
    if name not in (*_WORK, *_SIZE, _PYTHON):
        return Weight()
    stalls = _exposed(sides, "uploads", "collectives", *_ALWAYS_FAILING.values())
    stalls += _exposed(sides, "syncs") * (sides.rise("host_syncs") > 0)
    seconds = sides.rise(STEP_TIME) - max(stalls, 0)
    if name not in _WORK:
        seconds -= max(_exposed(sides, "float32", "alignment"), 0)
    if name == _PYTHON:
        seconds = min(seconds, _exposed(sides, "python"), key=abs if not change.worse else None)
    # A kernel that has no model may take any time.
    is_known = name == _PYTHON or sides.rise("device_time.unmodelled") <= 0
    return Weight(seconds, _WORK_SOURCE, is_known=is_known)


def negligible(step: Number, settings: Settings) -> float:
    """The seconds under which a cost does not matter."""
    return (settings.tolerances.get(NEGLIGIBLE) or Tolerance(0.01)).allowance(step)


def is_too_small(name: str, saved: float, step: Number, settings: Settings) -> bool:
    """Whether a profile need not ask for a fix."""
    return name in _OWN and saved < negligible(step, settings)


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

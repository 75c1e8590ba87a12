"""The chip is estimated to take longer over a step, and no other rule knows why.

On the tolerance of `step_time`: As for a paired timing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchgate.model.policy import Settings, Tolerance
from torchgate.model.snapshot import Result
from torchgate.model.units import Unit, share
from torchgate.rules import kernel_causes
from torchgate.rules.figure import BeforeAfter, Change, Figure, SlowPattern
from torchgate.rules.rule import Evidence, FigureRule, Kind, moved_parts
from torchgate.rules.weights import NEGLIGIBLE, STEP_TIME, negligible

# A smaller rise passes if it is mostly host time, such as the few ops that a refactor adds.
MIN_HOST_RISE_SECONDS = 100e-6
_PARTS = ("step_time", "device_time", "host_time")
_FIGURE = Figure(
    STEP_TIME,
    "estimated step time",
    "seconds",
    "step",
    Tolerance(0.02),
    sites=_PARTS,
    incidental=True,
)
_OVERLAP = (
    "The same work takes longer, so less of it overlaps. Keep copies and collectives on a stream "
    "of their own, and wait for that stream only where its result is needed."
)
_HOST = (
    "The chip waits for the host here. Run fewer ops and less Python, compile the code, or give "
    "each op more work."
)
_WAITS = "The host waits for the device at a worse moment. Read values only at the step's end."


class StepTime(FigureRule):
    id = "step-time"
    advice = (
        "Look at these lines for more work, a higher precision, 64-bit integers, a shape that "
        "pads badly, or a lost fusion."
    )
    figures = (_FIGURE,)
    reads = ("device_time", "host_time", "kernel_time", "exposed_time", "basis_time")
    kind = Kind.SIZE
    names_cause = False

    def settings(self) -> dict[str, Unit]:
        return super().settings() | {NEGLIGIBLE: "seconds"}

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        """Time that may only have moved into a kernel without a model is no improvement."""
        is_default = not sides.settings.tolerance(STEP_TIME, self.id)
        host_allowance = (
            min(max(2 * sides.rise("host_time"), 0), MIN_HOST_RISE_SECONDS) * is_default
        )
        for change in super().changes(sides):
            if change.worse or sides.rise("device_time.unmodelled") <= 0:
                figure = replace(change.figure, advice=_advice(sides))
                yield replace(
                    change, figure=figure, tolerated=max(change.tolerated, host_allowance)
                )

    def headline(self, change: Change, result: Result) -> str:
        if not change.before:
            return "an estimated longer step"
        way = "slower" if change.worse else "faster"
        return f"an estimated {share(change.size / change.before)} {way}"

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return moved_parts("By what bounds it", change.figure, evidence)

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        least = negligible(result.cost.get(STEP_TIME, 0), settings)
        for cause, (message, advice) in kernel_causes.EXPOSED.items():
            name = f"exposed_time.{cause}"
            if result.cost.get(name, 0) > least:
                figure = replace(_FIGURE, name=name, advice=advice, sites=(name,))
                yield SlowPattern(figure, result.cost[name], message)


def _advice(sides: BeforeAfter) -> str:
    """Return the advice for the cause of at least half the rise. Empty means the rule's own."""
    half = sides.rise(STEP_TIME) / 2
    if sides.rise("device_time") > half:
        return ""
    if sides.rise("host_time") > half:
        return _HOST
    return _WAITS if sides.rise("exposed_time.syncs") > half else _OVERLAP

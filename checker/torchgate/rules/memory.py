"""The step needs more memory at its peak."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.policy import Tolerance
from torchgate.model.snapshot import Result
from torchgate.model.units import KIB, amount
from torchgate.rules import op_changes
from torchgate.rules.figure import Change, Figure
from torchgate.rules.rule import (
    Evidence,
    FigureRule,
    Kind,
)

_LOOSE = Tolerance(0.15, 4 * KIB)


class Memory(FigureRule):
    id = "memory"
    advice = "Look for larger intermediates, or tensors that stay referenced for longer."
    figures = (
        Figure(
            "compiled_memory", "compiled memory", "bytes", "step", _LOOSE, sites=("result_bytes",)
        ),
        Figure("peak_memory", "peak memory", "bytes", "step", _LOOSE, related="kept"),
        Figure(
            "device_memory",
            "device memory",
            "bytes",
            "step",
            Tolerance(0.05, KIB * KIB),
            sites=("device_memory", "peak_memory"),
            related="size",
        ),
    )
    reads = ("resident_memory",)
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    names_cause = False

    def headline(self, change: Change, result: Result) -> str:
        return f"{'more' if change.worse else 'less'} {change.figure.label}"

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return where_it_grew(evidence) or op_changes.describe(evidence)


def where_it_grew(evidence: Evidence) -> list[str]:
    """On the virtual TPU, what stays on a chip between steps tells state from activations."""
    sides = evidence.baseline.cost, evidence.result.cost
    if not all("resident_memory" in each and "device_memory" in each for each in sides):
        return []
    state = [each["resident_memory"] for each in sides]
    rest = [max(each["device_memory"] - each["resident_memory"], 0) for each in sides]
    if state[1] - state[0] > rest[1] - rest[0]:
        what, (before, after) = (
            "what stays on each chip, such as weights and optimizer state",
            state,
        )
        hint = "Check their sharding and dtypes."
    else:
        what, (before, after) = "what a step holds only while it runs, such as activations", rest
        hint = "Check rematerialisation, and the size and sharding of intermediates."
    return [
        f"Most of the growth is in {what}: {amount(before, 'bytes')} → {amount(after, 'bytes')}.",
        hint,
    ]

"""The step needs more memory at its peak.

The reasons for the tolerances:

- `reserved_memory`, a note by default: It moves with the order of allocations.
- `compiled_memory`, `peak_memory`, `device_memory`: Another spelling adds a temporary or two, which
  is a few percent of a model.
"""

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
    moved_parts,
)

_LOOSE = Tolerance(0.15, 4 * KIB)


class Memory(FigureRule):
    id = "memory"
    advice = "Look for larger intermediates, needless copies, or tensors that stay referenced."
    figures = (
        Figure(
            "compiled_memory", "compiled memory", "bytes", "step", _LOOSE, sites=("result_bytes",)
        ),
        Figure(
            "device_memory",
            "device memory",
            "bytes",
            "step",
            _LOOSE,
            sites=("peak_memory",),
            related="kept",
        ),
        Figure("peak_memory", "peak memory", "bytes", "step", _LOOSE, related="kept"),
        Figure(
            "reserved_memory",
            "reserved memory",
            "bytes",
            "step",
            Tolerance(0.15, 64 * KIB * KIB),
            "note",
            incidental=True,
        ),
    )
    reads = ("barriers",)
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    names_cause = False

    def headline(self, change: Change, result: Result) -> str:
        said = f"{'more' if change.worse else 'less'} {change.figure.label}"
        fit = result.fit
        if (
            fit
            and change.figure.name == "device_memory"
            and change.after > fit.capacity >= change.before
        ):
            return f"may no longer fit in {amount(fit.capacity, 'bytes')}: {said}"
        return said

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        said = moved_parts("By kind", change.figure, evidence)
        before, after = (
            each.cost.get("barriers", 0) for each in (evidence.baseline, evidence.result)
        )
        if after < before:
            said.append(
                f"Less is rematerialised: the optimization barriers with which checkpointing "
                f"recomputes activations went from {amount(before)} to {amount(after)}."
            )
        return [*said, *op_changes.describe(evidence)]

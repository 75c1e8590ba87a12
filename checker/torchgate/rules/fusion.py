"""Inductor's code moves more bytes, or is cut into more kernels.

The reasons for the tolerances:

- `compiled_bytes`: Inductor has already fused what a respelling adds.
- `compiled_kernels`, `external_calls`: Another order of ops can split a kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchgate.model.policy import Tolerance
from torchgate.model.units import KIB
from torchgate.rules import op_changes
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import Evidence, FigureRule, Kind


def compiles_the_same_code(sides: BeforeAfter) -> bool:
    """Putting more code under Inductor raises all its figures, and is no regression."""
    taken_over = sides.rise("compiled_ops") > 0 and sides.rise("dispatched_ops") < 0
    in_both = sides.before.get("compiled_bytes") and sides.after.get("compiled_bytes")
    return bool(in_both) and not (taken_over or sides.rise("unfused_ops") < 0)


class Fusion(FigureRule):
    id = "fusion"
    advice = (
        "Inductor fuses less, or its kernels have more to do. Look for an intermediate that is now "
        "returned, kept, copied or used by a matmul, and for a wider dtype."
    )
    figures = (
        Figure(
            "compiled_bytes",
            "bytes moved by compiled code",
            "bytes",
            "step",
            Tolerance(0.05, 16 * KIB),
        ),
        Figure("compiled_kernels", "generated kernels", scope="step", tolerance=Tolerance(0.25, 4)),
        Figure("external_calls", "external calls", scope="step", tolerance=Tolerance(0.25, 4)),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    names_cause = False

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        if compiles_the_same_code(sides):
            yield from super().changes(sides)

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

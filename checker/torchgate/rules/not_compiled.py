"""Ops that ran under torch.compile now run outside it.

The reasons for the tolerances:

- `compiled_ops`: Fails only so far as the ops now run uncompiled, so deleting code passes.
- `unfused_ops`: Fails only if Inductor ran these ops before.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchgate.model.policy import Tolerance
from torchgate.rules import op_changes
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import (
    SPLIT_EFFECTS,
    Evidence,
    FigureRule,
    Kind,
)


class NotCompiled(FigureRule):
    id = "not-compiled"
    advice = (
        "Put this code back under torch.compile, and check for disable=True, "
        "torch.compiler.disable, TORCH_COMPILE_DISABLE, and a backend such as aot_eager that "
        "fuses no kernels."
    )
    figures = (
        Figure(
            "compiled_ops",
            "ops under torch.compile",
            scope="step",
            tolerance=Tolerance(0.05),
            headline="code is no longer compiled: ops under torch.compile",
            sites=("ops",),
        ),
        Figure(
            "unfused_ops",
            "ops that a backend runs one by one",
            scope="step",
            headline="Inductor no longer compiles the code: ops that run unfused",
        ),
    )
    kind = Kind.UNCOMPILED
    explains = SPLIT_EFFECTS

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        if sides.has("compiled_ops"):
            figure = sides.configured(self.figures[0], self.id)
            yield from sides.displacement(figure, sides.rise("traced_ops", "dispatched_ops"), 12)
        if (
            sides.has("unfused_ops")
            and sides.rise("unfused_ops") * sides.rise("compiled_bytes") < 0
        ):
            figure = sides.configured(self.figures[1], self.id)
            yield from sides.growth(figure, sides.before[figure.name], sides.after[figure.name])

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence) if evidence.result.ops else ()

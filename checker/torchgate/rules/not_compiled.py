"""Ops that ran under torch.compile now run outside it."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Tolerance
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import (
    CUTS,
    FigureRule,
    Kind,
)


class NotCompiled(FigureRule):
    id = "not-compiled"
    advice = (
        "Put this code back under torch.compile, and check for disable=True, "
        "torch.compiler.disable and TORCH_COMPILE_DISABLE."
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
    )
    kind = Kind.UNCOMPILED
    explains = CUTS

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        if sides.has("compiled_ops"):
            figure = sides.configured(self.figures[0], self.id)
            yield from sides.displacement(figure, sides.rise("traced_ops", "dispatched_ops"), 12)

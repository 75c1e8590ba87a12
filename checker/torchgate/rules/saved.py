"""Autograd holds more for the backward pass.

On the tolerance of `saved_bytes`: Another activation saves one more tensor. Checkpointing saves
most of them.
"""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.policy import Tolerance
from torchgate.model.units import KIB
from torchgate.rules import op_changes
from torchgate.rules.figure import Change, Figure
from torchgate.rules.rule import Evidence, FigureRule, Kind


class Saved(FigureRule):
    id = "autograd"
    advice = (
        "Check that activation checkpointing still applies, and that code which needs no backward "
        "pass runs under torch.no_grad(). A needless copy or cast of an input is saved too."
    )
    figures = (
        Figure(
            "saved_bytes",
            "bytes saved for backward",
            "bytes",
            "step",
            Tolerance(0.25, 16 * KIB),
            headline="autograd saves more for the backward pass",
            related="branch",
        ),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    names_cause = False

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

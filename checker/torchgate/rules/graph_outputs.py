"""More tensors outlive the step's graphs.

On the tolerance of `output_bytes`: Parameters dominate it. A few more metrics pass, kept
activations do not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torchgate.model.policy import Tolerance
from torchgate.model.units import KIB
from torchgate.rules.figure import Change, Figure
from torchgate.rules.rule import (
    Evidence,
    FigureRule,
    Kind,
)


class GraphOutputs(FigureRule):
    id = "graph-outputs"
    advice = (
        "A tensor that is still referenced at the sync must be written to memory. Drop references "
        "to intermediates."
    )
    figures = (
        Figure(
            "output_bytes",
            "graph output bytes",
            "bytes",
            "step",
            Tolerance(0.10, 4 * KIB),
            related="kept",
        ),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        gradients = evidence.lines_with_share(replace(change.figure, sites=("gradient_bytes",)))
        if not any(each.excess > 0 for each in gradients):
            return ()
        return ["Gradients outlive the step. zero_grad() after the optimizer's step frees them."]

"""The step's ops read and write more.

On the tolerance of `bytes_moved`: A respelling adds a small temporary or two.
"""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.policy import Tolerance
from torchgate.model.units import KIB
from torchgate.rules import op_changes
from torchgate.rules.figure import Change, Figure
from torchgate.rules.rule import Evidence, FigureRule, Kind


class BytesMoved(FigureRule):
    id = "bytes-moved"
    advice = (
        "Most ops are as slow as their memory traffic. Look for a needless copy, cast or change of "
        "layout, such as clone, contiguous, float or a reshape of a transposed tensor."
    )
    figures = (Figure("bytes_moved", "bytes moved", "bytes", "step", Tolerance(0.10, 256 * KIB)),)
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    names_cause = False

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

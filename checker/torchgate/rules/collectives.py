"""The devices wait for each other more often."""

from __future__ import annotations

from torchgate.rules.figure import Figure
from torchgate.rules.rule import (
    FigureRule,
    Kind,
)


class Collectives(FigureRule):
    id = "collectives"
    advice = "Check the sharding of these operands: a mismatch makes XLA move data between devices."
    figures = (Figure("collectives", "collectives", scope="step", sites=("result_bytes",)),)
    kind = Kind.GRAPHS
    explains = frozenset({Kind.SIZE})

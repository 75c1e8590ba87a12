"""Every chip of an SPMD program holds more of the same data.

On the tolerance of `replicated_bytes`: Biases and norms are often left replicated.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Tolerance
from torchgate.model.units import KIB
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import FigureRule, Kind, Reach


class Sharding(FigureRule):
    id = "sharding"
    advice = (
        "A tensor has lost its sharding, so each chip stores and updates all of it. Mark it with "
        "mark_sharding, or wrap its module in FSDP."
    )
    figures = (
        Figure(
            "replicated_bytes",
            "bytes that are replicated on every chip",
            "bytes",
            "step",
            Tolerance(0.05, 1024 * KIB),
        ),
    )
    kind = Kind.GRAPHS
    explains = frozenset({Kind.GRAPHS, Kind.WORK, Kind.SIZE})
    reach = Reach.ANYWHERE

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        return sides.beyond_growth_of("flops", super().changes(sides))

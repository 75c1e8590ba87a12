"""A result that reused its input's buffer now needs its own.

On the tolerance of `aliased_bytes`: Fails only so far as the bytes became new outputs, so removing
a layer passes.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Tolerance
from torchgate.model.units import KIB
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import (
    FigureRule,
    Kind,
)


class Aliasing(FigureRule):
    id = "aliasing"
    advice = (
        "The result needs a second buffer. Update the tensor in place, so that XLA can reuse the "
        "input's."
    )
    figures = (
        Figure(
            "aliased_bytes",
            "aliased input bytes",
            "bytes",
            "step",
            Tolerance(0.05, KIB),
            headline="a buffer is no longer reused: aliased input bytes",
            sites=("output_bytes",),
        ),
    )
    reads = ("aliased_inputs",)
    kind = Kind.WORK
    explains = frozenset({Kind.SIZE})

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        if sides.has("aliased_bytes"):
            unaliased = sides.rise("output_bytes") - sides.rise("aliased_bytes")
            yield from sides.displacement(
                sides.configured(self.figures[0], self.id), unaliased, 4 * KIB
            )

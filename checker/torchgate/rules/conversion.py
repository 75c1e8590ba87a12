"""The host converts many more numbers one at a time.

On the tolerance of `converted_elements`: That many take about a millisecond.
"""

from __future__ import annotations

from torchgate.model.policy import Tolerance
from torchgate.rules.figure import Figure
from torchgate.rules.rule import FigureRule, Kind


class Conversion(FigureRule):
    id = "conversion"
    advice = (
        "torch.tensor(list) and tolist() handle one Python object for each element. Keep the data "
        "in arrays or tensors, and join them with torch.stack or numpy.stack."
    )
    figures = (
        Figure(
            "converted_elements",
            "elements converted to or from Python lists",
            scope="step",
            tolerance=Tolerance(0.25, 10_000),
        ),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})

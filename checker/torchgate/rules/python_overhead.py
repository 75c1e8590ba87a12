"""The host runs much more Python.

On the tolerance of `python_calls`: One walk over the modules, as `model.train()` makes, adds up to
40%.
"""

from __future__ import annotations

from torchgate.model.policy import Tolerance
from torchgate.rules.figure import Figure
from torchgate.rules.rule import FigureRule, Kind


class PythonOverhead(FigureRule):
    id = "python-overhead"
    advice = (
        "The device waits while Python runs. Move this work out of the step, or do less of it: "
        "copy shallowly, and build or look things up once."
    )
    figures = (
        Figure(
            "python_calls",
            "Python calls",
            scope="step",
            tolerance=Tolerance(0.50, 1000),
            related="loop",
            incidental=True,
        ),
    )
    kind = Kind.SIZE
    explains = frozenset({Kind.SIZE})
    names_cause = False

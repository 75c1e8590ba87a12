"""Kernels that a CUDA graph replayed are launched one by one, or the graph is captured again.

On the tolerance of `replayed_kernels`: Fails only so far as the kernels are now launched one by
one.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings, Tolerance
from torchgate.model.snapshot import Result
from torchgate.rules.figure import BeforeAfter, Change, Figure, SlowPattern
from torchgate.rules.rule import COSTS, FigureRule, Kind, Reach

_FEW = 12


class CudaGraph(FigureRule):
    id = "cuda-graph"
    advice = (
        "Each launch costs the host time that a replay did not. Check what decides whether the "
        "graph is replayed, such as the batch's shape, or a CPU tensor under torch.compile."
    )
    figures = (
        Figure(
            "graph_captures",
            "captures of CUDA graphs",
            advice="A capture waits for the GPU, and takes far longer than a replay. Capture once "
            "for each of a few padded shapes.",
        ),
        Figure(
            "replayed_kernels",
            "replayed kernels",
            scope="step",
            tolerance=Tolerance(0.05),
            headline="a CUDA graph is no longer replayed: replayed kernels",
            sites=("kernels",),
            related="branch",
        ),
    )
    explains = COSTS | {Kind.SYNCS, Kind.FLUSHES}
    reach = Reach.ANYWHERE

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        """A graph may shrink, so long as its kernels are not launched in its place."""
        captures, replayed = (sides.configured(each, self.id) for each in self.figures)
        if sides.has(captures.name, replayed.name, "kernels"):
            yield from sides.growth(
                captures, sides.before[captures.name], sides.after[captures.name]
            )
            launched = sides.rise("kernels") - sides.rise(replayed.name)
            yield from sides.displacement(replayed, launched, _FEW)

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        return self.frequent_count(result, 0.5, "a CUDA graph is captured {}")

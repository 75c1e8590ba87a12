"""cuDNN times its algorithms again, for a shape that it has not seen."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.rule import FigureRule, Kind, Reach


class CudnnSearch(FigureRule):
    id = "cudnn-search"
    advice = (
        "With cudnn.benchmark, each new shape runs every algorithm once. Pad the inputs to a few "
        "sizes, or set torch.backends.cudnn.benchmark = False."
    )
    figures = (Figure("cudnn_searches", "cuDNN searches"),)
    explains = frozenset({Kind.SYNCS, Kind.FLUSHES, Kind.SIZE})
    reach = Reach.ANYWHERE

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        return self.frequent_count(result, 0.5, "cuDNN searches for an algorithm {}")

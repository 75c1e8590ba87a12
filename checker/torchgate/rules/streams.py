"""The step makes CUDA streams, in place of keeping them."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.rule import FigureRule, Kind, Reach


class Streams(FigureRule):
    id = "streams"
    advice = (
        "The allocator caches memory for each stream apart, and cuBLAS takes a workspace for each. "
        "Make the stream once, in the set-up."
    )
    figures = (Figure("new_streams", "new streams"),)
    explains = frozenset({Kind.SIZE})
    reach = Reach.ANYWHERE

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        return self.frequent_count(result, 0.5, "a stream is made {}")

"""torch's allocator gives memory back to CUDA, and has to ask for it again."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.rule import FigureRule, Kind, Reach


class Allocator(FigureRule):
    id = "allocator"
    advice = (
        "Each flush waits for the GPU, and the memory is then allocated anew. Remove empty_cache() "
        "from the step. If there is none, the chip is nearly full: try "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    )
    figures = (Figure("cache_flushes", "flushes of the allocator's cache"),)
    kind = Kind.FLUSHES
    explains = frozenset({Kind.SYNCS})
    reach = Reach.ANYWHERE

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        return self.frequent_count(result, 0.5, "the allocator's cache is emptied {}")

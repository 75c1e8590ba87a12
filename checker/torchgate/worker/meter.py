"""The passive probes together: those that only read what torch counts anyway."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch

from torchgate.model.baseline import Number
from torchgate.model.counts import Reading, window
from torchgate.model.snapshot import Result
from torchgate.worker.guard import Guard
from torchgate.worker.probes.dynamo import DynamoSignals
from torchgate.worker.probes.xla_counters import XlaCounters


class Meter:
    def __init__(self, device: str, cleanup: ExitStack, every_metric: bool = True) -> None:
        self.guard = Guard()
        self.xla: XlaCounters | None = None
        if device == "xla":
            self.xla = self.guard("xla_counters", XlaCounters, cleanup, every_metric)
        self.dynamo = self.guard("dynamo", DynamoSignals, cleanup, self.guard)
        self.tpu_compiles = None
        if device == "tpu":
            self.tpu_compiles = self.guard("tpu_compiles", lambda: torch.tpu._get_cache_misses)

    @property
    def compiled(self) -> bool:
        """Whether Dynamo was asked to compile anything, as far as can be told."""
        return self.dynamo is None or self.dynamo.frames > 0

    @property
    def fallbacks(self) -> set[str]:
        return self.xla.fallbacks if self.xla else set()

    def start_steady(self) -> None:
        if self.dynamo:
            self.dynamo.steady = True

    def read(self) -> Reading:
        reading = (self.xla and self.guard("xla_counters", self.xla.read)) or Reading()
        if self.dynamo and self.guard.works("dynamo"):
            reading.counts["dynamo_recompiles"] = self.dynamo.recompiles
        if self.tpu_compiles:
            misses = self.guard("tpu_compiles", self.tpu_compiles)
            if misses is not None:
                reading.counts["compiles"] = int(misses)
        return reading

    def fill(
        self,
        result: Result,
        warmup: Sequence[Reading],
        steady: Sequence[Reading],
        steps: int | None = None,
        span: int = 1,
    ) -> Result:
        totals: dict[str, Number] = {}
        clues = result.clues
        if self.dynamo and (signals := self.guard("dynamo", self.dynamo.summary)):
            totals, clues = signals
        return replace(
            result,
            warmup=window(warmup, self.fallbacks),
            steady=window(steady, self.fallbacks, steps, span),
            totals=totals,
            clues=clues,
            unavailable=self.guard.unavailable,
        )

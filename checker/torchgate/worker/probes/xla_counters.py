"""Reads torch_xla's counters and metrics as totals that never go down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack

from torchgate.model.baseline import Number
from torchgate.model.counts import CACHED_GRAPH_RUNS, FROM_METRICS, Reading, derive
from torchgate.worker.guard import wrap

# Reading a metric copies its 1,024 latest samples, so a running program reads as few as it can.
# Each transfer adds one sample to its byte metric too, which can so stand in for its timed one.
_LEAN_SOURCES = FROM_METRICS | {
    "host_syncs": ("InboundData", 0),
    "transfers_to_device": ("OutboundData", 0),
}


class XlaCounters:
    """Every openxla compile clears the counters, so their values are banked just before."""

    def __init__(self, cleanup: ExitStack, every_metric: bool = True) -> None:
        import torch_xla
        from torch_xla.debug import metrics

        self.api = metrics
        self.every_metric = every_metric
        self.sources = FROM_METRICS if every_metric else _LEAN_SOURCES
        self.fallbacks: set[str] = set()
        self.banked_counters: Counter[str] = Counter()
        self.banked_metrics: dict[str, tuple[int, Number]] = {}
        wrap(cleanup, torch_xla._XLAC, "_clear_xla_counters", self._bank_counters)
        wrap(cleanup, torch_xla._XLAC, "_clear_xla_metrics", self._bank_metrics)

    def counter(self, name: str) -> int:
        return self.banked_counters[name] + int(self.api.counter_value(name) or 0)

    def metric(self, name: str) -> tuple[int, Number]:
        samples, total = self.banked_metrics.get(name, (0, 0))
        live = self.api.metric_data(name) or (0, 0)
        return samples + live[0], total + live[1]

    def executed_fallbacks(self) -> set[str]:
        self.fallbacks.update(self.api.executed_fallback_ops())
        return self.fallbacks

    def read(self) -> Reading:
        counters = self._counters()
        lean = {CACHED_GRAPH_RUNS, *(name for name, _ in self.sources.values())}
        names = self._metric_names() if self.every_metric else lean
        metrics = {name: self.metric(name) for name in names}
        return Reading(derive(counters, metrics, self.sources), counters, metrics)

    def _counters(self) -> dict[str, int]:
        names = {*self.api.counter_names(), *self.banked_counters}
        self.executed_fallbacks().update(name for name in names if name.startswith("aten::"))
        return {name: self.counter(name) for name in names}

    def _metric_names(self) -> set[str]:
        return {*self.api.metric_names(), *self.banked_metrics}

    def _bank_counters(self, clear: Callable[[], None]) -> None:
        self.banked_counters = Counter(self._counters())
        clear()

    def _bank_metrics(self, clear: Callable[[], None]) -> None:
        self.banked_metrics = {name: self.metric(name) for name in self._metric_names()}
        clear()

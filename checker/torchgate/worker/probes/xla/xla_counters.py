"""Reads torch_xla's counters and metrics as totals that never go down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import ClassVar

from torchgate.model.counts import (
    CACHED_GRAPH_RUNS,
    FROM_COUNTERS,
    FROM_METRICS,
    IMPLIED,
    Reading,
    derive,
)
from torchgate.model.fields import Number
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import patches

# Reading a metric copies its 1,024 latest samples, so a running program reads as few as it can.
# Each transfer adds one sample to its byte metric too, which can so stand in for its timed one.
_LEAN_SOURCES = FROM_METRICS | {
    "host_syncs": ("InboundData", 0),
    "transfers_to_device": ("OutboundData", 0),
}
# These move on the device's thread, after the step that caused them has returned.
_LATE = ("ExecuteComputation", "ExecuteReplicated", "CreateDataHandles")
# One of these moves on the host for each lazy graph that is run.
LAUNCHES = ("CachedCompile", "UncachedCompile")


class CounterSource(Probe):
    """Every openxla compile clears the counters, so their values are banked just before."""

    name = "xla_counters"
    sources: ClassVar[Mapping[str, tuple[str, int]]] = FROM_METRICS

    def start(self) -> None:
        from torch_xla.debug import metrics

        self.api = metrics
        self.fallbacks = {name for name in self.observer.hints.moved if "::" in name}
        self.banked_counters: Counter[str] = Counter()
        self.banked_metrics: dict[str, tuple[int, Number]] = {}
        patches.XLA_CLEAR_COUNTERS.wrap(self.cleanup, self._bank_counters)
        patches.XLA_CLEAR_METRICS.wrap(self.cleanup, self._bank_metrics)

    def counter(self, name: str) -> int:
        return self.banked_counters[name] + int(self.api.counter_value(name) or 0)

    def metric(self, name: str) -> tuple[int, Number]:
        samples, total = self.banked_metrics.get(name, (0, 0))
        live = self.api.metric_data(name) or (0, 0)
        return samples + live[0], total + live[1]

    def executed_fallbacks(self) -> set[str]:
        self.fallbacks.update(self.api.executed_fallback_ops())
        return self.fallbacks

    def counters(self) -> dict[str, int]:
        names = {*self.api.counter_names(), *self.banked_counters}
        self.executed_fallbacks().update(name for name in names if name.startswith("aten::"))
        return {name: self.counter(name) for name in names}

    def _metric_names(self) -> set[str]:
        return {*self.api.metric_names(), *self.banked_metrics}

    def _bank_counters(self, clear: Callable[[], None]) -> None:
        self.banked_counters = Counter(self.counters())
        clear()

    def _bank_metrics(self, clear: Callable[[], None]) -> None:
        self.banked_metrics = {name: self.metric(name) for name in self._metric_names()}
        clear()


class PhaseCounters(CounterSource):
    serves_phases = True

    def begin_phase(self) -> None:
        self.before = self.metric(FROM_METRICS["host_syncs"][0])[0]

    def end_phase(self, cost: Counter[str]) -> None:
        cost["host_syncs"] += self.metric(FROM_METRICS["host_syncs"][0])[0] - self.before


class XlaCounters(CounterSource):
    figures = dict.fromkeys((*FROM_METRICS, *FROM_COUNTERS, *sorted(IMPLIED)), 1)

    def read(self, reading: Reading) -> None:
        counters = self.counters()
        metrics = {name: self.metric(name) for name in self._wanted_metrics()}
        reading.counts.update(derive(counters, metrics, self.sources))
        reading.counters.update(counters)
        reading.metrics.update(metrics)
        reading.fallbacks.update(self.fallbacks)

    def _wanted_metrics(self) -> Collection[str]:
        return self._metric_names()


class LeanCounters(XlaCounters):
    """For a program that torchgate neither syncs nor may slow down."""

    sources = _LEAN_SOURCES

    def read(self, reading: Reading) -> None:
        super().read(reading)
        for name in _LATE:
            reading.counters.pop(name, None)
        lazy = sum(reading.counters.get(name, 0) for name in LAUNCHES)
        reading.counts["executions"] = lazy + reading.metrics[CACHED_GRAPH_RUNS][0]

    def _wanted_metrics(self) -> Collection[str]:
        return {CACHED_GRAPH_RUNS, *(name for name, _ in self.sources.values())}

"""Turns torch_xla's raw counters and metrics into the counts that are judged."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from torchgate.model.fields import Number
from torchgate.model.names import DYNAMO_INPUT_SYNC, canonical
from torchgate.model.snapshot import MetricSeries, MetricUnit, Window

# count: (metric, 0 for its number of samples or 1 for their sum)
FROM_METRICS = {
    "compiles": ("CompileTime", 0),
    "host_syncs": ("TransferFromDeviceTime", 0),
    "transfers_to_device": ("TransferToDeviceTime", 0),
    "bytes_to_device": ("OutboundData", 1),
    "bytes_from_device": ("InboundData", 1),
}
# Under SPMD the execute-time metric arrives late, so executions come from counters.
FROM_COUNTERS = {
    "executions": ("ExecuteComputation", "ExecuteReplicated"),
    DYNAMO_INPUT_SYNC: (DYNAMO_INPUT_SYNC,),
}
# No counter sees the runs of a graph that Dynamo compiled, but this metric has a sample for each.
CACHED_GRAPH_RUNS = "RunCachedGraphInputData"
# The tables of torch_xla's own names. A probe declares each as one figure.
FALLBACK_OPS, OP_COUNTERS = "fallback_ops", "op_counters"
# These figures come with the readings, though no count has their name.
IMPLIED = {FALLBACK_OPS, OP_COUNTERS, "warmup_compiles"}
_BYTE_METRICS = ("InboundData", "OutboundData")
_VALUE_METRICS = ("Size", "Count")


@dataclass(frozen=True)
class Reading:
    """Everything that has accumulated up to one moment. A metric is (samples, sum)."""

    counts: dict[str, Number] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, tuple[int, Number]] = field(default_factory=dict)
    # Which of the counters are ops that fell back.
    fallbacks: set[str] = field(default_factory=set)


def derive(
    counters: Mapping[str, int],
    metrics: Mapping[str, tuple[int, Number]],
    from_metrics: Mapping[str, tuple[str, int]] = FROM_METRICS,
) -> dict[str, Number]:
    counts: dict[str, Number] = {
        count: sum(round(data[part]) for name, data in metrics.items() if canonical(name) == source)
        for count, (source, part) in from_metrics.items()
    }
    for count, sources in FROM_COUNTERS.items():
        counts[count] = sum(counters.get(source, 0) for source in sources)
    counts["executions"] += metrics.get(CACHED_GRAPH_RUNS, (0, 0))[0]
    return counts


def unit_of(metric: str) -> MetricUnit:
    if metric in _BYTE_METRICS:
        return "bytes"
    return "value" if metric.endswith(_VALUE_METRICS) else "ns"


def window(
    readings: Sequence[Reading], fallbacks: Collection[str], steps: int | None = None, span: int = 1
) -> Window:
    """The differences between consecutive readings. Raw series that never move are left out."""

    def changes(values: list[Number]) -> tuple[int, ...]:
        return tuple(round(b - a) for a, b in pairwise(values))

    last = readings[-1]
    counters = {
        name: series
        for name in sorted(last.counters)
        if any(series := changes([each.counters.get(name, 0) for each in readings]))
    }
    metrics = {}
    for name in sorted(last.metrics):
        data = [each.metrics.get(name, (0, 0)) for each in readings]
        if any(samples := changes([pair[0] for pair in data])):
            metrics[name] = MetricSeries(unit_of(name), samples, changes([p[1] for p in data]))
    return Window(
        steps=len(readings) - 1 if steps is None else steps,
        span=span,
        counts={name: changes([r.counts.get(name, 0) for r in readings]) for name in last.counts},
        fallback_ops={name: series for name, series in counters.items() if name in fallbacks},
        counters=counters,
        metrics=metrics,
    )

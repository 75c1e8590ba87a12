"""The host waits for a value from the device."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from torchgate.model.fields import Number
from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.model.targets import is_host
from torchgate.model.units import KIB
from torchgate.rules import graph_splits
from torchgate.rules.figure import BeforeAfter, Change, Figure, SlowPattern, rescaled
from torchgate.rules.rule import (
    SPLIT_EFFECTS,
    Kind,
    Reach,
)

# A sync reads a value small enough to log, and may send it back as a Python number.
_ONE_SYNC = {
    "executions": 1,
    "bytes_from_device": 64 * KIB,
    "transfers_to_device": 1,
    "bytes_to_device": 8,
}
_ON_CPU = (
    "On cpu, a tensor from the set-up, or the original of one that was moved, is taken to be on "
    "the device. If this one is on the host in production, nothing waits: accept the change. "
    'With virtual="h100" in place of the device, syncs are observed.'
)


def _joined(syncs: Number, sides: BeforeAfter) -> dict[str, Number]:
    """Removing a sync joins two graphs, into one that is no larger than both together."""
    if not sides.has("executions"):
        return {}
    executions = rescaled(sides.before["executions"], sides.old.steps, sides.new.steps)[0]
    joins = max(min(syncs, executions - sides.after["executions"]), 0) // (sides.new.steps or 1)
    bounds = {}
    for name, together in (
        ("largest_graph", "joined_ops"),
        ("compiled_memory", "joined_memory"),
    ):
        largest = sides.before.get(name, 0)
        bounds[name] = max(min(joins * largest, sides.before.get(together, math.inf) - largest), 0)
    return bounds


class HostSync(graph_splits.SplittingRule):
    id = "host-sync"
    advice = (
        "The host waits here for the device. Keep the value as a tensor (torch.where instead of "
        "if), and read it rarely and after the step."
    )
    figures = (Figure("host_syncs", "host syncs", apart_above=0),)
    reads = ("traced_flops", "repeated_flops", "joined_ops", "joined_memory")
    kind = Kind.SYNCS
    explains = SPLIT_EFFECTS
    reach = Reach.OWN_LINES
    names_cause = False

    def advice_for(self, result: Result) -> str:
        return f"{self.advice} {_ON_CPU}" if is_host(result.target) else self.advice

    def effects(self, change: Change, size: Number, sides: BeforeAfter) -> Mapping[str, Number]:
        if not change.worse:
            return _joined(size, sides)
        result, name = sides.result, change.figure.name
        traffic = {figure: size * most for figure, most in _ONE_SYNC.items()}
        seen = graph_splits.overhead(result, [name], change.after)
        for figure in seen.keys() & {"executions", "bytes_from_device"}:
            traffic[figure] = min(traffic[figure], seen[figure])
        series = result.warmup.counts.get(name, ()), result.steady.counts.get(name, ())
        return graph_splits.costs(sides, size, traffic, *series)

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        """Reading a value now and then, to log it, is what the advice asks for."""
        return self.frequent_count(result, 0.5, "the host waits for the device {}")

"""Finds the figures that moved beyond their tolerance between two summaries."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from torchgate.model.baseline import Baseline, Number
from torchgate.model.counts import FROM_METRICS
from torchgate.model.metrics import METRICS, Metric, Tolerance
from torchgate.model.names import HOST_READ_OP, canonical, fold, matches_glob, spellings
from torchgate.model.policy import Settings

# Even when the policy lets these pass, they must be there to explain what they bring.
CUTTING_RULES = ("fallback", "host-sync")
_MERGED_GRAPH_FIGURES = ("largest_graph", "compiled_memory")


@dataclass(frozen=True)
class Change:
    metric: Metric
    baseline: Number
    current: Number
    worse: bool
    # The sites' figures that show where it comes from, where they are not the metric's own.
    figures: tuple[str, ...] = ()


def figures_of(summary: Baseline, renames: Mapping[str, str]) -> dict[str, Number]:
    figures = fold(summary.counters, renames) | summary.cost
    for count, (source, part) in FROM_METRICS.items():
        if part == 0 and source in figures:
            figures.setdefault(count, figures[source])
    return figures


def compare(
    old: Baseline, new: Baseline, settings: Settings, renames: Mapping[str, str]
) -> list[Change]:
    """Causes come first. A figure that either side lacks is not judged."""
    comparison = _Comparison(old, new, settings, renames)
    changes = [change for metric in METRICS.values() for change in comparison.of(metric)]
    changes += comparison.gated_counters()
    if any(not change.worse and change.metric.id == "host_syncs" for change in changes):
        # Removing a sync joins two graphs, which is no regression.
        changes = [c for c in changes if not (c.worse and c.metric.id in _MERGED_GRAPH_FIGURES)]
    return [c for c in changes if c.metric.severity != "ignore" or c.metric.rule in CUTTING_RULES]


def renamed(old: Baseline, new: Baseline, renames: Mapping[str, str]) -> list[tuple[str, str]]:
    """Counters that the two sides spell differently."""
    before, after = ({*each.counters, *each.fallback_ops} for each in (old, new))
    if before == after:
        return []
    pairs = []
    for root in sorted({canonical(name, renames) for name in before ^ after}):
        was, now = (
            " + ".join(sorted(name for name in names if canonical(name, renames) == root))
            for names in (before, after)
        )
        if was and now:
            pairs.append((was, now))
    return pairs


class _Comparison:
    def __init__(
        self, old: Baseline, new: Baseline, settings: Settings, renames: Mapping[str, str]
    ) -> None:
        self.old, self.new = old, new
        self.before, self.after = figures_of(old, renames), figures_of(new, renames)
        self.settings = settings
        self.renames = renames
        self.scale = new.steps / old.steps if old.steps and new.steps else 1

    def of(self, metric: Metric) -> Iterator[Change]:
        if metric.id == "fallback_ops":
            yield from self._fallbacks(metric)
            return
        metric = self._configured(metric, metric.id)
        if metric.id == "wide_flops":
            yield from self._widening(metric)
        elif metric.id in self.before and metric.id in self.after:
            if metric.id == "compiled_ops":
                yield from self._moved_out(metric, self._uncompiled)
            elif metric.id == "aliased_bytes":
                yield from self._moved_out(metric, self._unaliased)
            else:
                yield from self._plain(metric, self.before[metric.id], self.after[metric.id])

    def gated_counters(self) -> Iterator[Change]:
        if not (self.settings.tolerances or self.settings.severities):
            return
        names = fold(self.old.counters | self.new.counters, self.renames).keys() - METRICS.keys()
        for name in sorted(names):
            known = spellings(name, self.renames)
            if self.settings.severity(*known) or self.settings.tolerance(*known):
                metric = self._configured(Metric(name, "counter", name), *known)
                yield from self._plain(metric, self.before.get(name, 0), self.after.get(name, 0))

    def _configured(self, metric: Metric, *names: str) -> Metric:
        names = (*names, metric.rule)
        tolerance = self.settings.tolerance(*names)
        if tolerance and tolerance.relative:
            # A share keeps the default's floor, below which tiny steps are all noise.
            tolerance = Tolerance(tolerance.relative, metric.tolerance.absolute)
        severity = self.settings.severity(*names) or metric.severity
        return replace(metric, tolerance=tolerance or metric.tolerance, severity=severity)

    def _plain(self, metric: Metric, before: Number, after: Number) -> Iterator[Change]:
        most = least = before
        if metric.scope == "steps" and self.scale != 1:
            scaled = round(before * self.scale, 6)
            most, least = math.ceil(scaled), math.floor(scaled)
        if metric.tolerance.exceeded(most, after):
            yield Change(metric, most, after, worse=True)
        elif metric.tolerance.exceeded(after, least):
            yield Change(metric, least, after, worse=False)
        elif after > most and metric.rule in CUTTING_RULES:
            yield Change(replace(metric, severity="ignore"), most, after, worse=True)

    def _fallbacks(self, general: Metric) -> Iterator[Change]:
        before = fold(self.old.fallback_ops, self.renames)
        after = fold(self.new.fallback_ops, self.renames)
        for op in sorted(before.keys() | after.keys()):
            # `.item()` shows as a fallback, but is judged as the host sync that it is.
            if op == HOST_READ_OP and "host_syncs" in self.before.keys() & self.after.keys():
                continue
            known = spellings(op, self.renames)
            metric = self._configured(replace(general, id=op, label=op), general.id, *known)
            allowed = self.settings.allow_fallbacks
            if any(matches_glob(name, pattern) for name in known for pattern in allowed):
                metric = replace(metric, severity="note")
            for change in self._plain(metric, before.get(op, 0), after.get(op, 0)):
                yield replace(change, figures=tuple(known))

    def _widening(self, metric: Metric) -> Iterator[Change]:
        """The share of FLOPs above some width grew, and so did their amount."""
        totals = self.before.get("flops"), self.after.get("flops")
        if not totals[0] or not totals[1]:
            return
        dtypes = {name for name in (*self.before, *self.after) if name.startswith("flops.")}
        for width in sorted(set(map(_bits, dtypes)))[1:]:
            wide = tuple(sorted(name for name in dtypes if _bits(name) >= width))
            before, after = (
                sum(side.get(n, 0) for n in wide) for side in (self.before, self.after)
            )
            gain = after / totals[1] - before / totals[0]
            if abs(gain) > metric.tolerance.relative and gain * (after - before) > 0:
                names = " and ".join(name.removeprefix("flops.") for name in wide)
                named = replace(metric, label=f"FLOPs in {names}")
                yield Change(named, before, after, gain > 0, wide)
                return

    def _moved_out(
        self, metric: Metric, elsewhere: Callable[[Mapping[str, Number]], Number]
    ) -> Iterator[Change]:
        """A fall is a regression only if the work went elsewhere, rather than away."""
        before, after = self.before[metric.id], self.after[metric.id]
        moved = elsewhere(self.after) - elsewhere(self.before)
        if metric.tolerance.exceeded(after, before) and moved >= (before - after) / 2:
            yield Change(metric, before, after, worse=True)
        elif metric.tolerance.exceeded(before, after) and -moved >= (after - before) / 2:
            yield Change(metric, before, after, worse=False)

    @staticmethod
    def _uncompiled(figures: Mapping[str, Number]) -> Number:
        return figures.get("traced_ops", 0) + figures.get("dispatched_ops", 0)

    @staticmethod
    def _unaliased(figures: Mapping[str, Number]) -> Number:
        return figures.get("output_bytes", 0) - figures["aliased_bytes"]


def _bits(figure: str) -> int:
    digits = re.search(r"\d+", figure)
    return int(digits[0]) if digits else 8

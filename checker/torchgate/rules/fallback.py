"""An op without an XLA lowering runs on the host. Each op is a figure of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from torchgate.model.baseline import Baseline
from torchgate.model.counts import FALLBACK_OPS
from torchgate.model.fields import Number
from torchgate.model.names import HOST_READ_OP, fold, matches_glob, spellings
from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.model.units import KIB, plural
from torchgate.rules import graph_splits
from torchgate.rules.figure import BeforeAfter, Change, Figure, SlowPattern
from torchgate.rules.rule import (
    SPLIT_EFFECTS,
    Kind,
    Reach,
)

_BYTES = ("bytes_from_device", "bytes_to_device")
# What one call may cost where no probe saw it, as in an imported log.
_UNSEEN_CALL = {
    "host_syncs": 1,
    "executions": 1,
    "transfers_to_device": 1,
    "bytes_from_device": 4 * KIB,
    "bytes_to_device": 4 * KIB,
}


def _in_its_steps(result: Result, calls: Sequence[Number]) -> dict[str, Number]:
    """Compare the steps that have the op with the rest, since a recording may lack its lines."""
    found: dict[str, Number] = {}
    for name in _BYTES if result.origin == "record" and 0 in calls else ():
        series = list(zip(calls, result.steady.counts.get(name, ()), strict=False))
        usual = max((amount for called, amount in series if not called), default=0)
        found[name] = sum(max(amount - usual, 0) for called, amount in series if called)
    return found


def _stored_per_call(baseline: Baseline, names: Sequence[str], figure: str) -> Number:
    """Return the least that a call moved on any line, since a line may have other transfers."""
    sites = (site.figures for site in baseline.sites)
    return min(
        (own.get(figure, 0) / own[op] for own in sites for op in names if own.get(op)), default=0
    )


def _on_its_lines(result: Result, names: Sequence[str]) -> dict[str, Number]:
    """For a snapshot without `overheads`, add up the transfers on the op's lines."""
    own = [s.figures for s in result.sites if not s.depth and s.figures.keys() & set(names)]
    transfers = ("transfers_to_device", *_BYTES) if own else ()
    return {name: sum(figures.get(name, 0) for figures in own) for name in transfers}


class Fallback(graph_splits.SplittingRule):
    id = "fallback"
    advice = (
        "This op has no XLA lowering, so each call stops the device and runs on the host. Use ops "
        "that lower, or list it under allow_fallbacks in the policy."
    )
    figures = (Figure(FALLBACK_OPS, "CPU fallbacks"),)
    explains = SPLIT_EFFECTS | {Kind.SYNCS}
    warns_in_update = True
    reach = Reach.OWN_LINES

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        if FALLBACK_OPS in sides.result.unmeasured:
            return
        before, after = (fold(each.fallback_ops, sides.renames) for each in (sides.old, sides.new))
        for op in sorted(before.keys() | after.keys()):
            # `.item()` shows as a fallback, but is judged as the host sync that it is.
            if op == HOST_READ_OP and sides.has("host_syncs"):
                continue
            known = tuple(spellings(op, sides.renames))
            figure = sides.configured(Figure(op, op, sites=known), self.id, FALLBACK_OPS, *known)
            allowed = sides.settings.allow_fallbacks
            if any(matches_glob(name, pattern) for name in known for pattern in allowed):
                figure = replace(figure, severity="note")
            yield from sides.growth(figure, before.get(op, 0), after.get(op, 0))

    def effects(self, change: Change, size: Number, sides: BeforeAfter) -> Mapping[str, Number]:
        if not change.worse:
            return {}
        result, known = sides.result, change.figure.sites
        warmup, steady = (
            next((each.fallback_ops[op] for op in known if op in each.fallback_ops), ())
            for each in (result.warmup, result.steady)
        )
        traffic = {name: size * most for name, most in _UNSEEN_CALL.items()}
        seen = _in_its_steps(result, steady) | _on_its_lines(result, known)
        seen |= graph_splits.overhead(result, known, change.after)
        for name, total in seen.items():
            if name in _BYTES:
                # Take off what the baseline's calls of this op already moved.
                old = change.before * _stored_per_call(sides.old, known, name)
                traffic[name] = min(total, max(total - old, traffic[name]))
            elif name in traffic:
                traffic[name] = min(total, size * math.ceil(total / change.after))
        return graph_splits.costs(sides, size, traffic, warmup, steady)

    def headline(self, change: Change, result: Result) -> str:
        return f"{change.figure.name} falls back to the CPU{'' if change.worse else ' less often'}"

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        steady = result.steady
        for op, series in steady.fallback_ops.items():
            allowed = any(matches_glob(op, pattern) for pattern in settings.allow_fallbacks)
            is_sync = op == HOST_READ_OP and "host_syncs" in steady.counts
            if any(series) and not (allowed or is_sync):
                often = f"{plural(sum(series), 'time')} in {plural(steady.steps, 'step')}"
                yield SlowPattern(
                    Figure(op, op), sum(series), f"{op} falls back to the CPU, {often}"
                )

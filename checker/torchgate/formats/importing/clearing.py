"""Works out after which reports one process cleared its metrics or counters, and undoes that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from torchgate.formats.importing import trends
from torchgate.formats.importing.reports import Dump, is_fallback
from torchgate.formats.importing.trends import Trend
from torchgate.model.errors import FileError
from torchgate.model.fields import Number
from torchgate.model.names import DYNAMO_INPUT_SYNC

Cleared = Literal["all", "counters", "metrics", "none"]
ASK = "Say what the job cleared after each report with --cleared all, counters, metrics or none"
_RUNS = ("ExecuteComputation", "ExecuteReplicated")
_HOST_SYNCS = ("TransferFromDeviceTime", "TransferFromServerTime")
# Running totals of these rise whenever a step runs a traced graph.
_CLOCKS = ("MarkStep", "CachedCompile", "UncachedCompile", *_RUNS)


@dataclass(frozen=True)
class Clears:
    """For each report but the first, whether it started again from zero."""

    counters: list[bool]
    metrics: list[bool]


def as_told(dumps: Sequence[Dump], cleared: Cleared) -> Clears:
    """Values that fall were cleared all the same, as torch.compile does with the counters."""
    pairs = list(pairwise(dumps))
    return Clears(
        [cleared in ("all", "counters") or trends.of_counters(*p) is Trend.FELL for p in pairs],
        [cleared in ("all", "metrics") or trends.of_metrics(*p) is Trend.FELL for p in pairs],
    )


def work_out(file: object, dumps: Sequence[Dump]) -> Clears:
    pairs = list(pairwise(dumps))
    repeats = [new for old, new in pairs if trends.is_repeat(old, new)]
    if len(repeats) > len(pairs) / 2:
        problem = "this report repeats the one before, as steps that were cleared or workers would"
        raise FileError(file, f"{problem}. {ASK}, or count the --workers", repeats[0].line)
    metrics = _settle(file, dumps, [trends.of_metrics(*pair) for pair in pairs], "metrics")
    signs = [_counter_sign(*pair, cleared) for pair, cleared in zip(pairs, metrics, strict=True)]
    if _frozen_counters_were_cleared(file, pairs, signs):
        signs = [Trend.FELL if sign is Trend.STILL else sign for sign in signs]
    falls = [sign is Trend.FELL for sign in signs]
    if falls == metrics:
        counters = falls
    elif all(metrics) and sum(falls) >= len(falls) / 2:
        counters = metrics
    else:
        counters = _settle(file, dumps, signs, "counters")
    if any(counters + metrics) and not set.intersection(*(set(each.names) for each in dumps)):
        problem = "the reports have no name in common, so workers' lines may be mixed"
        raise FileError(file, f"{problem}. {ASK}", dumps[1].line)
    return Clears(counters, metrics)


def _settle(file: object, dumps: Sequence[Dump], signs: list[Trend], kind: str) -> list[bool]:
    """A report that grew is a running total, or a busier step of a job that clears each time."""
    falls = [sign is Trend.FELL for sign in signs]
    rises = [sign in (Trend.GREW, Trend.CARRIED) for sign in signs]
    if not any(falls):
        return falls
    mostly_cleared = len(signs) - sum(rises) >= 2 * sum(rises)
    runs_on = Trend.CARRIED in signs or any(a and b for a, b in pairwise(rises))
    if mostly_cleared and not runs_on:
        return [True] * len(signs)
    if not mostly_cleared and (runs_on or not any(falls[:-1])):
        return falls
    problem = f"the {kind} were cleared before this report, but perhaps not before every one"
    raise FileError(
        file, f"{problem}. {ASK}, or count the --workers", dumps[falls.index(True) + 1].line
    )


def _counter_sign(old: Dump, new: Dump, metrics_cleared: bool) -> Trend:
    """Beside metrics that were cleared, counters were too unless they show that time went on."""
    sign = trends.of_counters(old, new)
    if not metrics_cleared or sign is Trend.FELL:
        return sign
    clocks = [name for name in _CLOCKS if name in old.counters and name in new.counters]
    ticked = [new.counters[name] > old.counters[name] for name in clocks]
    return sign if sign is Trend.GREW and (any(ticked) or not clocks) else Trend.FELL


def _frozen_counters_were_cleared(
    file: object, pairs: list[tuple[Dump, Dump]], signs: list[Trend]
) -> bool:
    """Counters stand still beside growing metrics if cleared, or if only Dynamo's graphs run."""
    frozen = [
        (old, new)
        for (old, new), sign in zip(pairs, signs, strict=True)
        if sign is Trend.STILL and new.counters and old.metrics != new.metrics
    ]
    counted = sum(_counted_runs(*pair) for pair in frozen)
    timed = sum(_samples(*pair, "ExecuteTime", "ExecuteReplicatedTime") for pair in frozen)
    clocked = any(name in new.counters for _, new in frozen for name in _CLOCKS)
    # The time of a run can arrive a report late.
    if clocked and counted and abs(counted - timed) <= counted // 4:
        return True
    names = {name for _, new in frozen for name in new.counters}
    # A fallback reads its inputs back, so it cannot have gone on without host syncs.
    synced = any(_samples(*pair, *_HOST_SYNCS) for pair in frozen)
    judged = names & {DYNAMO_INPUT_SYNC, *_RUNS} or (synced and any(map(is_fallback, names)))
    if judged and len(frozen) > signs.count(Trend.GREW):
        problem = "the counters stand still while the metrics grow"
        raise FileError(file, f"{problem}. {ASK}", frozen[0][1].line)
    return False


def _counted_runs(old: Dump, new: Dump) -> int:
    """How many graphs ran between two reports, if the counters were cleared in between."""
    runs = sum(new.counters.get(name, 0) for name in _RUNS)
    traced = runs or new.counters.get("CachedCompile", 0) + _samples(old, new, "CompileTime")
    return traced + _samples(old, new, "RunCachedGraphInputData") if traced else 0


def _samples(old: Dump, new: Dump, *names: str) -> int:
    return sum(new.metrics.get(n, (0, 0))[0] - old.metrics.get(n, (0, 0))[0] for n in names)


def running_totals(dumps: Sequence[Dump], clears: Clears) -> list[Dump]:
    """What the reports would have said had nothing been cleared, after an empty one."""
    totals = [Dump()]
    counters: dict[str, int] = {}
    metrics: dict[str, tuple[int, Number]] = {}
    for n, dump in enumerate(dumps):
        if n and clears.counters[n - 1]:
            counters = {}
        if n and clears.metrics[n - 1]:
            metrics = {}
        total = Dump(dump.line, dict(totals[-1].counters), dict(totals[-1].metrics))
        for name, value in dump.counters.items():
            last = counters.get(name, 0)
            rise = value - last if value >= last else value
            total.counters[name] = total.counters.get(name, 0) + rise
        for name, (samples, amount) in dump.metrics.items():
            had, was = total.metrics.get(name, (0, 0)), metrics.get(name, (0, 0))
            was = was if samples >= was[0] else (0, 0)
            total.metrics[name] = had[0] + samples - was[0], had[1] + amount - was[1]
        counters |= dump.counters
        metrics |= dump.metrics
        totals.append(total)
    return totals

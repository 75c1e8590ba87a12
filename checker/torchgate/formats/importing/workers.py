"""Tells apart the reports of workers whose lines do not say who printed them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from torchgate.formats.importing import completeness, trends
from torchgate.formats.importing.reports import Dump
from torchgate.formats.importing.trends import Trend
from torchgate.model.errors import FileError

MAX_WORKERS = 256
# Counted once in the life of a process.
_STARTED = "RegisterXLAFunctions"
_DYNAMO = "DynamoExtractCompiledGraph"
# A report with so many syncs is likelier to cover a run than a step.
_A_RUN = 3


def breaks(dumps: Sequence[Dump]) -> int:
    """How many reports do not go on from the one before."""
    return sum(trends.fell(*pair) or trends.is_repeat(*pair) for pair in pairwise(dumps))


def work_out(file: object, dumps: list[Dump], cleared: bool) -> list[list[Dump]]:
    """Each worker's reports. `cleared` says that the metrics are known not to be running totals."""
    if not cleared and (found := breaks(dumps)) >= 2:
        chains = _chains(dumps)
        options = [chains] if _take_turns(chains) else []
        most = min(len(dumps) // 2, MAX_WORKERS)
        options += [_dealt(dumps, n) for n in range(2, most + 1) if len(dumps) % n == 0]
        for series in options:
            # One process's totals can be dealt out too, but have few breaks.
            many = series is chains or found >= len(series[0]) - 1
            if many and all(map(_is_one_worker, series)):
                return _in_stable_order(series)
    if other := _another_process(dumps, cleared):
        if other is dumps[-1] and len(dumps) > 2:
            completeness.check(file, dumps)
        raise FileError(
            file,
            "this report may be another process's than the one before. Say how many printed "
            "reports with --workers N. For one that cleared after each report, use --cleared",
            other.line,
        )
    return [dumps]


def as_told(file: object, dumps: list[Dump], workers: int, cleared: bool) -> list[list[Dump]]:
    if len(dumps) % workers:
        problem = f"holds {len(dumps)} reports, which {workers} workers cannot have shared equally"
        raise FileError(file, f"{problem} (--workers)")
    if workers == 1:
        return [dumps]
    each = len(dumps) // workers
    in_turn = _dealt(dumps, workers)
    in_a_row = [dumps[start : start + each] for start in range(0, len(dumps), each)]
    for series in () if cleared else (_chains(dumps), in_turn, in_a_row):
        if [len(own) for own in series] == [each] * workers and not any(map(breaks, series)):
            return _in_stable_order(series)
    return _in_stable_order(in_turn)


def _dealt(dumps: list[Dump], workers: int) -> list[list[Dump]]:
    return [dumps[first::workers] for first in range(workers)]


def _chains(dumps: list[Dump]) -> list[list[Dump]]:
    """Each report joins the series that it goes on from. A worker's own times give it away."""
    chains: list[list[Dump]] = []
    for dump in dumps:
        fitting = [chain for chain in chains if _goes_on(chain[-1], dump)]
        if fitting:
            min(fitting, key=lambda own: (not _carried(own[-1], dump), len(own))).append(dump)
        elif len(chains) == MAX_WORKERS:
            return []
        else:
            chains.append([dump])
    return chains


def _take_turns(chains: list[list[Dump]]) -> bool:
    lengths = [len(chain) for chain in chains]
    return (
        len(chains) > 1
        and max(lengths) - min(lengths) <= 1
        and max(chain[0].line for chain in chains) < min(chain[-1].line for chain in chains)
    )


def _goes_on(old: Dump, new: Dump) -> bool:
    sign = trends.of_counters(old, new) if new.counters else trends.of_metrics(old, new)
    return sign in (Trend.GREW, Trend.CARRIED) and not trends.fell(old, new)


def _carried(old: Dump, new: Dump) -> bool:
    return trends.of_metrics(old, new) is Trend.CARRIED


def _is_one_worker(dumps: list[Dump]) -> bool:
    pairs = list(pairwise(dumps))
    return all(_goes_on(*pair) for pair in pairs) and (len(pairs) > 1 or _carried(*pairs[0]))


def _another_process(dumps: list[Dump], cleared: bool) -> Dump | None:
    """The first report that one process would hardly have printed after the one before."""
    pairs = list(pairwise(dumps))
    restarts = [
        new
        for old, new in pairs
        if trends.of_metrics(old, new) is Trend.FELL
        and (trends.of_counters(old, new) is not Trend.GREW or not _ticked(old, new))
    ]
    started = [dump for dump in restarts if _STARTED in dump.counters] or [
        new
        for old, new in pairs
        if _STARTED in new.counters.keys() - old.counters.keys()
        and "DeviceLockWait" in old.metrics
        and not _compiled(old)
    ]
    if started or cleared or not pairs:
        return started[0] if started else None
    if restarts:
        return restarts[0] if _look_like_workers(dumps, restarts) else None
    # Totals that grew without a sync, and with nothing carried over, may be a busier worker's.
    syncs = {dump.counters.get("MarkStep", 0) for dump in dumps}
    unrelated = not any(_carried(*pair) for pair in pairs)
    grew = any(trends.of_metrics(*pair) is Trend.GREW for pair in pairs)
    return dumps[1] if len(syncs) == 1 and min(syncs) >= _A_RUN and unrelated and grew else None


def _look_like_workers(dumps: list[Dump], restarts: list[Dump]) -> bool:
    """Metrics start again after a clear, but also in the report of another worker."""
    syncs = Counter(dump.counters.get("MarkStep", 0) for dump in dumps)
    warmed_up = _compiled(dumps[0]) and not all(map(_compiled, dumps))
    # Workers that cleared after their warm-up, and reported at the end or all along.
    if (
        len(syncs) == 1
        and min(syncs) >= _A_RUN
        and not warmed_up
        and _STARTED not in dumps[0].names
    ):
        return True
    if len(restarts) > 2 and sum(times > 1 for times in syncs.values()) > 2:
        return True
    # Every process compiles, but after a clear one only does if it recompiles.
    if all(map(_recompiled, restarts)):
        return False
    twins = restarts[0] is dumps[1] and _compiled(dumps[0]) and dumps[0].names == dumps[1].names
    return all(map(_compiled, dumps)) or (twins and _samples(dumps[0]) == _samples(dumps[1]))


def _compiled(dump: Dump) -> bool:
    return "CompileTime" in dump.metrics


def _recompiled(dump: Dump) -> bool:
    """A full report would show that its process had started, unless Dynamo cleared that."""
    names = dump.counters.keys()
    return names >= {"ExecuteComputation", "UncachedCompile"} and _DYNAMO not in names


def _samples(dump: Dump) -> dict[str, int]:
    return {name: samples for name, (samples, _) in dump.metrics.items()}


def _ticked(old: Dump, new: Dump) -> bool:
    return new.counters.get("MarkStep", 1) > old.counters.get("MarkStep", 0)


def _in_stable_order(series: list[list[Dump]]) -> list[list[Dump]]:
    """Who prints first differs from run to run, so ranks are numbered by how much they did."""

    def work(dumps: list[Dump]) -> int:
        return sum(
            sum(n for name, n in dump.counters.items() if "::" in name)
            + sum(_samples(dump).values())
            for dump in dumps
        )

    return sorted(series, key=work)

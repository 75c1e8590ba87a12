"""Turns the reports in a log into one result for each worker.

What a log becomes:

- One report: One step with the job's totals.
- Running totals: One step for each report. A clear in between, as after a warm-up or by
  `torch.compile`, is allowed for.
- Reports that were each followed by `clear_all()`, `clear_counters()` or `clear_metrics()`: One
  step for each.
- Values that fall and rise by turns, repeat exactly, or do not move after the warm-up: An error
  that asks for `--cleared`.
- An `XLA_METRICS_FILE`: An error that asks for `--steps`.
- A last report that is cut off, or one that lost lines: An error. Remove that report.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from torchgate.formats.importing import clearing, completeness, workers
from torchgate.formats.importing.clearing import Cleared, Clears
from torchgate.formats.importing.reports import Dump, is_fallback
from torchgate.model.counts import FROM_COUNTERS, FROM_METRICS, Reading, derive, window
from torchgate.model.errors import FileError
from torchgate.model.names import DYNAMO_INPUT_SYNC
from torchgate.model.snapshot import Result
from torchgate.model.units import plural


@dataclass(frozen=True)
class Options:
    """What the user said of the log. What is None is worked out."""

    warmup: int | None = None
    steps: int | None = None
    cleared: Cleared | None = None
    workers: int | None = None


def results(
    file: object, named: list[list[Dump]], blank: Result, options: Options
) -> tuple[list[Result], list[str]]:
    """`named` has the reports under each prefix. The notes say what was worked out."""
    series = _by_worker(file, named, options)
    notes = ["told the workers apart by their values"] if len(series) > len(named) else []
    found = []
    for rank, dumps in enumerate(series):
        _refuse_syncs_as_steps(file, dumps, options)
        if options.cleared in (None, "none") or len(dumps) > 2:
            completeness.check(file, dumps)
        if options.cleared:
            clears = clearing.as_told(dumps, options.cleared)
        else:
            clears = clearing.work_out(file, dumps)
        notes += _describe(clears)
        own = replace(blank, rank=rank, ranks=len(series))
        found.append(_result(file, clearing.running_totals(dumps, clears), own, options))
    return found, list(dict.fromkeys(notes))


def _by_worker(file: object, named: list[list[Dump]], options: Options) -> list[list[Dump]]:
    cleared = options.cleared in ("all", "metrics")
    if options.workers is None:
        return [own for dumps in named for own in workers.work_out(file, dumps, cleared)]
    each, rest = divmod(options.workers, len(named))
    if rest:
        problem = f"its prefixes name {len(named)} workers, but --workers is {options.workers}"
        raise FileError(file, problem)
    return [own for dumps in named for own in workers.as_told(file, dumps, each, cleared)]


def _refuse_syncs_as_steps(file: object, dumps: list[Dump], options: Options) -> None:
    """A job that syncs twice in each step writes the same file as one with twice the steps."""
    syncs = [dump for dump in dumps if dump.at_sync]
    if len(syncs) > 1 and options.steps is None:
        warmup = _warmup(len(dumps), options)
        raise FileError(
            file,
            f"XLA_METRICS_FILE has a report for each sync, not each step. Say with --steps how "
            f"many steps its {plural(len(dumps), 'report')} cover after the {warmup} of --warmup",
            syncs[0].line,
        )


def _warmup(reports: int, options: Options) -> int:
    """The first two reports, unless none would be left."""
    return min(2, reports - 1) if options.warmup is None else options.warmup


def _describe(clears: Clears) -> list[str]:
    return [
        f"the {kind} were cleared after "
        + ("each report" if all(when) else plural(sum(when), "report"))
        for kind, when in (("counters", clears.counters), ("metrics", clears.metrics))
        if any(when)
    ]


def _result(file: object, totals: list[Dump], blank: Result, options: Options) -> Result:
    reports, steps = len(totals) - 1, options.steps
    warmup = _warmup(reports, options)
    if warmup >= reports:
        raise FileError(file, f"holds {reports} reports, too few for a warm-up of {warmup}")
    known = _known_counts(totals[-1])
    readings = [
        Reading({name: counts[name] for name in known}, each.counters, each.metrics)
        for each in totals
        if (counts := _counts(each))
    ]
    fallbacks = set(filter(is_fallback, totals[-1].counters))
    steady = window(readings[warmup:], fallbacks, steps, max(1, (steps or 0) // (reports - warmup)))
    if warmup and not (steady.counters or steady.metrics or options.cleared):
        problem = f"nothing moves after the warm-up. {clearing.ASK}, or lower --warmup"
        raise FileError(file, problem, totals[warmup + 1].line)
    return replace(blank, warmup=window(readings[: warmup + 1], fallbacks), steady=steady)


def _counts(dump: Dump) -> dict[str, float]:
    """Short reports and older versions count executions only through the time metrics."""
    timed = sum(dump.metrics.get(n, (0, 0))[0] for n in ("ExecuteTime", "ExecuteReplicatedTime"))
    counts = derive(dump.counters, dump.metrics)
    return counts | {"executions": max(counts["executions"], timed)}


def _known_counts(total: Dump) -> list[str]:
    """Bytes are printed to three digits, or not at all, so they are kept but not judged."""
    counts = [name for name, (_, part) in FROM_METRICS.items() if part == 0]
    return [*counts, *FROM_COUNTERS] if total.metrics else [DYNAMO_INPUT_SYNC]

"""Makes results from other tools' output: torch_xla's reports and pytest-benchmark's JSON."""

from __future__ import annotations

import codecs
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchgate.formats import files, json_text, metrics_log
from torchgate.formats.metrics_log import Dump
from torchgate.model.counts import FROM_COUNTERS, FROM_METRICS, Reading, derive, window
from torchgate.model.errors import FileError
from torchgate.model.names import DYNAMO_INPUT_SYNC
from torchgate.model.snapshot import Environment, Result, Round, Timing

MAX_BYTES = 512 * files.MIB
MAX_SAMPLES = 400


def read(path: Path, name: str, target: str, warmup: int | None, steps: int | None) -> list[Result]:
    data = files.read(path, MAX_BYTES)
    blank = Result(name, target, origin="import")
    if re.match(
        rb'\s*\{\s*"(machine_info|commit_info|benchmarks)"', data.removeprefix(codecs.BOM_UTF8)
    ):
        return _benchmarks(path, data, blank)
    ranks = metrics_log.parse(path, data.decode("utf-8-sig", errors="replace").splitlines())
    if not ranks:
        raise FileError(
            path,
            "holds no torch_xla metrics report and no pytest-benchmark results "
            "(it must be UTF-8 text with 'Metric:' or 'Counter:' lines)",
        )
    return [
        _from_dumps(path, dumps, replace(blank, rank=rank, ranks=len(ranks)), warmup, steps)
        for rank, dumps in enumerate(ranks.values())
    ]


def _from_dumps(
    path: Path, dumps: list[Dump], blank: Result, warmup: int | None, steps: int | None
) -> Result:
    """Each report ends one step. The first two are warm-up, unless none would be left."""
    if warmup is None:
        warmup = min(2, len(dumps) - 1)
    if warmup >= len(dumps):
        raise FileError(path, f"holds {len(dumps)} reports, too few for a warm-up of {warmup}")
    totals = _accumulate(dumps)
    known = _known_counts(totals[-1])
    readings = [
        Reading({name: counts[name] for name in known}, each.counters, each.metrics)
        for each in totals
        if (counts := _counts(each))
    ]
    fallbacks = [name for name in totals[-1].counters if re.match(r"(?!xla::)\w+::", name)]
    steady = readings[warmup:]
    return replace(
        blank,
        warmup=window(readings[: warmup + 1], fallbacks),
        steady=window(steady, fallbacks, steps, max(1, (steps or 0) // (len(steady) - 1))),
    )


def _accumulate(dumps: list[Dump]) -> list[Dump]:
    """Running totals. When any value goes down, all of its kind were cleared in between."""
    totals = [Dump()]
    counters: dict[str, int] = {}
    metrics: dict[str, tuple[int, float]] = {}
    for dump in dumps:
        if any(value < counters.get(name, 0) for name, value in dump.counters.items()):
            counters = {}
        if any(value[0] < metrics.get(name, (0, 0))[0] for name, value in dump.metrics.items()):
            metrics = {}
        total = Dump(None, dict(totals[-1].counters), dict(totals[-1].metrics))
        for name, value in dump.counters.items():
            total.counters[name] = total.counters.get(name, 0) + value - counters.get(name, 0)
        for name, (samples, amount) in dump.metrics.items():
            before, last = total.metrics.get(name, (0, 0)), metrics.get(name, (0, 0))
            total.metrics[name] = before[0] + samples - last[0], before[1] + amount - last[1]
        counters |= dump.counters
        metrics |= dump.metrics
        totals.append(total)
    return totals


def _counts(dump: Dump) -> dict[str, float]:
    """Short reports and older versions count executions only through the time metrics."""
    timed = sum(dump.metrics.get(n, (0, 0))[0] for n in ("ExecuteTime", "ExecuteReplicatedTime"))
    counts = derive(dump.counters, dump.metrics)
    return counts | {"executions": max(counts["executions"], timed)}


def _known_counts(total: Dump) -> list[str]:
    """Bytes are printed to three digits, or not at all, so they are kept but not judged."""
    counts = [name for name, (_, part) in FROM_METRICS.items() if part == 0]
    return [*counts, *FROM_COUNTERS] if total.metrics else [DYNAMO_INPUT_SYNC]


def _benchmarks(path: Path, data: bytes, blank: Result) -> list[Result]:
    document = json_text.parse(path, data).data
    try:
        machine = document.get("machine_info", {})
        environment = Environment(
            machine=str(machine.get("cpu", {}).get("brand_raw") or machine.get("machine", "")),
            python=str(machine.get("python_version", "")),
        )
        entries = document["benchmarks"]
        names = [entry["name"] for entry in entries]
        key = "name" if len(set(names)) == len(names) else "fullname"
        results = [
            replace(
                blank,
                name=blank.name if len(entries) == 1 else f"{blank.name}[{entry[key]}]",
                environment=environment,
                timing=_timing(entry["stats"]),
            )
            for entry in entries
        ]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FileError(path, f"is not pytest-benchmark's JSON: {error!r}") from error
    if not results:
        raise FileError(path, "holds no benchmarks")
    return results


def _timing(stats: dict[str, Any]) -> Timing:
    """Without raw data, the five-number summary stands in for the samples."""
    samples = [float(x) for x in stats.get("data") or ()]
    if not samples:
        samples = [float(stats[key]) for key in ("q1", "q1", "median", "q3", "q3")]
    elif len(samples) > MAX_SAMPLES:
        ordered = sorted(samples)
        samples = [ordered[len(ordered) * n // MAX_SAMPLES] for n in range(MAX_SAMPLES)]
    if min(samples) <= 0:
        raise ValueError("a time is not positive")
    return Timing(float(stats["median"]), float(stats["iqr"]), (Round(tuple(samples)),))

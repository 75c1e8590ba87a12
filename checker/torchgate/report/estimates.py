"""The throughput, step and memory of each workload on a virtual chip, changed or not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchgate.model import units, unpriced
from torchgate.model.fields import Number
from torchgate.model.report import Report, Throughput


class EstimateRow(NamedTuple):
    workload: str
    target: str
    # Samples a second, and the whole run. Each is empty if it is not known.
    rate: str
    step: str
    memory: str
    run: str


def rows(report: Report) -> Iterator[EstimateRow]:
    for row in report.workloads:
        if found := row.estimate:
            step = _change(found.step_time_before, found.step_time, "seconds")
            if found.unmodelled:
                step = "at least " * (found.unmodelled >= unpriced.MUCH) + step
                step += f", {units.share(found.unmodelled)} without a price"
            room = f" of {units.amount(found.capacity, 'bytes')}" if found.capacity else ""
            memory = _change(found.device_memory_before, found.device_memory, "bytes", room)
            own = found.throughput or Throughput()
            step += f", and {units.duration(own.wait)} for its input" * bool(own.wait)
            rate = rates(own, found.samples_before)
            run = whole_run(own, found.run_time_before)
            yield EstimateRow(row.workload, row.target, rate, step, memory, run)


def rates(found: Throughput, before: Number | None = None) -> str:
    if not found.samples:
        return ""
    said = f"{units.rate(found.samples)} samples a second"
    if before and abs(change := found.samples / before - 1) >= 0.0005:
        said = f"{units.rate(before)} → {said} ({change:+.1%})"
    return said + (f", {units.rate(found.tokens)} tokens" if found.tokens else "")


def whole_run(found: Throughput, before: Number | None = None) -> str:
    if not found.run_time:
        return ""
    times = dict.fromkeys(map(units.long_duration, filter(None, (before, found.run_time))))
    return f"{' → '.join(times)} for {units.plural(found.run_steps, 'step')}"


def _change(before: Number | None, after: Number | None, unit: units.Unit, room: str = "") -> str:
    if after is None:
        return "not measured"
    now = units.amount(after, unit) + room
    if not before:
        return now
    if before == after:
        return f"{now} (unchanged)"
    change = after / before - 1
    said = f"{change:+.1%}" if abs(change) >= 0.0005 else "under 0.1%"
    return f"{units.amount(before, unit)} → {now} ({said})"

"""The step and the memory of each workload on a virtual chip, whether or not they changed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchgate.model import units
from torchgate.model.fields import Number
from torchgate.model.report import Report


class EstimateRow(NamedTuple):
    workload: str
    target: str
    step: str
    memory: str


def rows(report: Report) -> Iterator[EstimateRow]:
    for row in report.workloads:
        if found := row.estimate:
            step = _change(found.step_time_before, found.step_time, "seconds")
            if found.unmodelled:
                step += f", {units.share(found.unmodelled)} without a model"
            room = f" of {units.amount(found.capacity, 'bytes')}" if found.capacity else ""
            memory = _change(found.device_memory_before, found.device_memory, "bytes", room)
            yield EstimateRow(row.workload, row.target, step, memory)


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

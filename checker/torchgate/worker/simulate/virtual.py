"""The workload that this process measures on a virtual chip."""

from __future__ import annotations

from torchgate.model.chips import Chip
from torchgate.model.workload import Workload

_workload: Workload | None = None


def begin(workload: Workload) -> None:
    global _workload
    _workload = workload


def workload() -> Workload:
    assert _workload
    return _workload


def chip() -> Chip:
    assert _workload and _workload.chip
    return _workload.chip

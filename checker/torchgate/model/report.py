"""What a check concluded. `formats/schemas/report.json` describes each field."""

from __future__ import annotations

from dataclasses import dataclass

from torchgate.model.baseline import Number
from torchgate.model.snapshot import Location

REPORT_VERSION = 1
EXIT_CODES = {"pass": 0, "fail": 1, "error": 3}
# Worst first.
STATUSES = ("error", "regression", "new", "missing", "inconclusive", "improvement", "note")
FAILING = ("regression", "new", "missing")


@dataclass(frozen=True)
class Effect:
    metric: str
    baseline: Number
    current: Number
    message: str


@dataclass(frozen=True)
class Delta:
    function: str
    instructions: Number


@dataclass(frozen=True)
class Comparison:
    """Two timings side by side, in seconds. Only a paired comparison has an interval."""

    method: str
    base_median: float
    base_iqr: float
    head_median: float
    head_iqr: float
    ratio: float
    lower: float | None = None
    upper: float | None = None
    pairs: int = 0


@dataclass(frozen=True)
class Finding:
    workload: str
    target: str
    rule: str
    status: str
    message: str
    metric: str = ""
    baseline: Number | None = None
    current: Number | None = None
    advice: str = ""
    locations: tuple[Location, ...] = ()
    details: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    deltas: tuple[Delta, ...] = ()
    timing: Comparison | None = None
    excuse: str = ""
    accept: str = ""


@dataclass(frozen=True)
class Row:
    """One measured workload, whether or not it has findings."""

    workload: str
    target: str
    timing: Comparison | None = None


@dataclass(frozen=True)
class Report:
    version: int
    verdict: str
    findings: tuple[Finding, ...]
    workloads: tuple[Row, ...] = ()
    commit: str = ""
    prefix: str = ""


def verdict_of(findings: tuple[Finding, ...]) -> str:
    statuses = {finding.status for finding in findings}
    return "error" if "error" in statuses else "fail" if statuses & set(FAILING) else "pass"

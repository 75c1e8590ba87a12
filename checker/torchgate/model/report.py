"""What a check concluded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from torchgate.model.fields import Amount, Count, NonNegative, Positive, SignedAmount, Version, doc
from torchgate.model.proofs import ProvedHunk
from torchgate.model.snapshot import Location

REPORT_VERSION = 1
Verdict = Literal["pass", "fail", "error"]
# Worst first.
Status = Literal["error", "regression", "new", "missing", "inconclusive", "improvement", "note"]
Excuse = Literal["", "base", "accepted", "policy"]

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "error": 3}
STATUSES: tuple[Status, ...] = get_args(Status)
FAILING: tuple[Status, ...] = ("regression", "new", "missing")


@dataclass(frozen=True)
class Effect:
    """Another figure that moved for the same cause."""

    metric: str
    baseline: SignedAmount
    current: SignedAmount
    message: str


@dataclass(frozen=True)
class Delta:
    function: str
    instructions: SignedAmount


@dataclass(frozen=True)
class Comparison:
    """Two timings in seconds, and head over base. Only a paired comparison has an interval."""

    method: Literal["paired", "stored"]
    base_median: Positive
    base_iqr: NonNegative
    head_median: Positive
    head_iqr: NonNegative
    ratio: NonNegative
    lower: NonNegative | None = None
    upper: NonNegative | None = None
    pairs: Count = 0


@dataclass(frozen=True)
class Finding:
    workload: str
    target: str
    rule: str
    status: Status
    message: str
    metric: str = ""
    baseline: SignedAmount | None = None
    current: SignedAmount | None = None
    advice: str = ""
    locations: Annotated[tuple[Location, ...], doc("The likeliest first.")] = ()
    details: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    deltas: Annotated[tuple[Delta, ...], doc("Instructions by function, largest first.")] = ()
    timing: Comparison | None = None
    excuse: Annotated[Excuse, doc("Why a slowdown is only a note.")] = ""
    accept: Annotated[str, doc("The command that accepts it.")] = ""
    seconds: Annotated[
        SignedAmount | None,
        doc(
            "On a virtual chip: its estimated share of the change in a step, or what it would save."
        ),
    ] = None
    proof: Annotated[tuple[ProvedHunk, ...], doc("With --blame: undoing these removes it.")] = ()
    tried: Annotated[str, doc("With --try-fixes: the fixes that were seen to save `seconds`.")] = ""


@dataclass(frozen=True)
class Throughput:
    """On a virtual chip, with any wait for the input."""

    samples: Annotated[Amount | None, doc("In a second of ordinary steps, over all ranks.")] = None
    tokens: Annotated[Amount | None, doc("The same, with padding.")] = None
    wait: Annotated[Amount, doc("Seconds in each step.")] = 0
    run_time: Annotated[Amount | None, doc("Seconds for all steps, stages and phases.")] = None
    run_steps: Count = 0


@dataclass(frozen=True)
class Estimated:
    """A step on a virtual chip, in seconds and bytes, beside the base's or else the baseline's."""

    step_time: Amount | None = None
    step_time_before: Amount | None = None
    device_memory: Amount | None = None
    device_memory_before: Amount | None = None
    capacity: Amount | None = None
    unmodelled: Annotated[Amount, doc("The share of the device's time that has no price.")] = 0
    throughput: Throughput | None = None
    samples_before: Annotated[Amount | None, doc("In a second.")] = None
    run_time_before: Amount | None = None


@dataclass(frozen=True)
class Row:
    """One measured workload, whether or not it has findings."""

    workload: str
    target: str
    timing: Comparison | None = None
    estimate: Estimated | None = None


@dataclass(frozen=True)
class Report:
    version: Version
    verdict: Verdict
    findings: Annotated[tuple[Finding, ...], doc("Worst first.")]
    workloads: tuple[Row, ...] = ()
    commit: str = ""
    prefix: Annotated[str, doc("The project root's path in its repository.")] = ""
    edited_lines: Annotated[Count, doc("With a base: in the files that workloads loaded.")] = 0
    edited_lines_run: Count = 0


def verdict_of(findings: tuple[Finding, ...]) -> Verdict:
    statuses = {finding.status for finding in findings}
    return "error" if "error" in statuses else "fail" if statuses & set(FAILING) else "pass"

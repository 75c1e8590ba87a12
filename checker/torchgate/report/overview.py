"""One row for each workload that changed: its verdict, the cause, and the figure that moved."""

from __future__ import annotations

import re
from dataclasses import dataclass

from torchgate.model import units
from torchgate.model.report import FAILING, Finding, Report
from torchgate.report.outline import section_of
from torchgate.rules import FIGURES
from torchgate.rules.figure import Figure
from torchgate.rules.instructions import Instructions
from torchgate.rules.timing import Timing

# A workload's row is about the first of these that it has.
_VERDICTS = {
    "error": "❌ not measured",
    "regression": "❌ regressed",
    "new": "❌ new",
    "missing": "❌ missing",
    "accepted": "✅ accepted",
    "base": "✅ already on the base",
    "inconclusive": "❔ inconclusive",
    "improvement": "✅ improved",
    "edit": "⚠️ baseline edited",
    "note": "✅ allowed",
}
_EDITED_FIGURE = re.compile(r"(\w+) ([^→]+) → ([^→]+)")


@dataclass(frozen=True)
class ChangedWorkload:
    """The last three are empty for a finding that compares no two values, such as an error."""

    workload: str
    target: str
    verdict: str
    other_findings: int
    cause: str
    figure: str = ""
    before: str = ""
    after: str = ""


def changed_workloads(report: Report) -> list[ChangedWorkload]:
    """Worst first."""
    order = list(_VERDICTS)
    changes = sorted(filter(_is_change, report.findings), key=lambda f: order.index(_kind(f)))
    by_workload: dict[tuple[str, str], list[Finding]] = {}
    for finding in changes:
        by_workload.setdefault((finding.workload, finding.target), []).append(finding)
    return [
        ChangedWorkload(*key, _VERDICTS[_kind(worst)], len(others), *_cause_and_figure(worst))
        for key, (worst, *others) in by_workload.items()
    ]


def _kind(finding: Finding) -> str:
    return finding.status if finding.status in FAILING else section_of(finding)


def _is_change(finding: Finding) -> bool:
    """A note without a figure, such as that a probe is missing, is there on every run."""
    kind = _kind(finding)
    standing = kind == "note" and finding.current is None and not finding.excuse
    return bool(finding.workload) and kind in _VERDICTS and not standing


def _cause_and_figure(finding: Finding) -> tuple[str, str, str, str]:
    """Splits a message of the form "CAUSE, BEFORE → AFTER EXTENT", and leaves others whole."""
    message, before, after = finding.message, finding.baseline, finding.current
    if (timing := finding.timing) and finding.rule == Timing.id:
        return (
            message.partition(", ")[0],
            "step time",
            units.duration(timing.base_median, timing.base_iqr),
            units.duration(timing.head_median, timing.head_iqr),
        )
    if finding.rule == "edit":
        return message, *_edited_figure(finding.details)
    if before is None or after is None:
        return message, "", "", ""
    figure = FIGURES.get(finding.metric) or Figure(finding.metric, finding.metric)
    if finding.rule == Instructions.id:
        before, after = round(before), round(after)
    old, new = (units.amount(value, figure.unit) for value in (before, after))
    cause, found, rest = message.partition(f", {old} → {new}")
    if not found:  # An expectation has two values too, but the first is its limit.
        return message, "", "", ""
    # A headline may end by naming the figure, which has a column of its own here.
    return cause.partition(": ")[0], figure.label + rest.partition(", ")[0], old, new


def _edited_figure(details: tuple[str, ...]) -> tuple[str, str, str]:
    """An accepted count leaves no finding but the edit. FIGURES has causes before effects."""
    edited = {match[1]: match for match in map(_EDITED_FIGURE.fullmatch, details) if match}
    for name, figure in FIGURES.items():
        if name in edited:
            return figure.label, edited[name][2], edited[name][3]
    return "", "", ""

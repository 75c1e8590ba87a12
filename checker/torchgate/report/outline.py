"""What every format says, and in which order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from torchgate.model.report import FAILING, Finding, Report
from torchgate.model.units import plural
from torchgate.rules import PROBE
from torchgate.rules.notes import NotCounted

MAX_NAMES = 4


@dataclass(frozen=True)
class Entry:
    """A finding, with every workload for which it reads the same."""

    finding: Finding
    subjects: tuple[tuple[str, str], ...]

    def subject(self, quote: Callable[[str], str] = str) -> str:
        names = [
            f"{quote(name)} ({quote(target)})" if name and target else quote(name or target)
            for name, target in self.subjects[:MAX_NAMES]
            if name or target
        ]
        hidden = len(self.subjects) - MAX_NAMES
        return ", ".join(names) + (f" and {hidden:,} more" if hidden > 0 else "")


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    mark: str
    entries: tuple[Entry, ...]


_SECTIONS = {
    "packages": ("", "!"),
    "error": ("Not measured", "✗"),
    "regression": ("Regressions", "✗"),
    "accepted": ("Accepted by this change", "✓"),
    "base": ("Already on the base", "·"),
    "improvement": ("Improvements", "✓"),
    "edit": ("Baselines and policy that this change edits", "!"),
    "inconclusive": ("Inconclusive", "?"),
    "note": ("Notes", "·"),
}


def section_of(finding: Finding) -> str:
    if finding.status in FAILING:
        return "regression"
    if finding.status != "note":
        return finding.status
    if finding.rule in ("packages", "edit"):
        return finding.rule
    return finding.excuse if finding.excuse in ("accepted", "base") else "note"


def sections(report: Report) -> list[Section]:
    groups: dict[str, dict[object, list[Finding]]] = {key: {} for key in _SECTIONS}
    for number, finding in enumerate(report.findings):
        alone = finding.locations or finding.accept or finding.details
        likeness = number if alone else (finding.message, finding.advice)
        groups[section_of(finding)].setdefault(likeness, []).append(finding)
    return [
        Section(
            key,
            *_SECTIONS[key],
            tuple(
                Entry(alike[0], tuple((each.workload, each.target) for each in alike))
                for alike in group.values()
            ),
        )
        for key, group in groups.items()
        if group
    ]


def headline(report: Report) -> str:
    counts = Counter(f.status if f.status in FAILING else section_of(f) for f in report.findings)
    notes = (each for each in report.findings if each.status == "note")
    gaps = {(each.workload, each.target) for each in notes if each.rule in (PROBE, NotCounted.id)}
    parts = [
        plural(counts["error"], "error"),
        plural(counts["regression"], "regression"),
        f"{plural(counts['new'], 'workload')} without a baseline",
        f"{plural(counts['missing'], 'baseline')} without a workload",
        f"{counts['accepted']} accepted",
        f"{counts['base']} already on the base",
        plural(counts["improvement"], "improvement"),
        f"{counts['inconclusive']} inconclusive",
        f"{len(gaps)} not fully measured",
        f"{plural(counts['edit'], 'edit')} to the gate",
    ]
    said = [part for part in parts if not part.startswith("0 ")]
    if report.verdict == "pass":
        within = f" in {plural(len(report.workloads), 'workload')}" if report.workloads else ""
        said.insert(0, f"no regressions{within}")
    if report.edited_lines:
        said.append(
            f"{report.edited_lines_run:,} of {plural(report.edited_lines, 'edited line')} ran"
        )
    verdict = {"pass": "passed", "fail": "failed", "error": "could not finish"}[report.verdict]
    return f"torchgate {verdict}: {', '.join(said)}".removesuffix(": ")


def invitation(finding: Finding) -> str:
    """The words before the command that accepts a finding."""
    words = {"regression": "Intended? Run", "improvement": "Lock it in"}
    return words.get(finding.status, "Run")

"""The report for a terminal or a log."""

from __future__ import annotations

import re
from collections.abc import Iterator

import click

from torchgate.model import units
from torchgate.model.report import Finding, Report
from torchgate.report import estimates
from torchgate.report.outline import Entry, Section, headline, invitation, sections

_COLOURS = {"✗": "red", "✓": "green", "!": "yellow", "?": "yellow"}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")
MAX_DELTAS = 10
MAX_LINES = 20


def inert(line: str) -> str:
    """One line that neither a terminal nor GitHub's runner takes for a command."""
    line = _CONTROL.sub(" ", line).replace("##[", "## [")
    return re.sub(r"^(\s*):(?=:)", r"\1: ", line)


def render(report: Report) -> str:
    """Holds colour codes, which click drops unless it writes to a terminal."""
    blocks = [block for section in sections(report) for block in _section(section)]
    judged = {(f.workload, f.target) for f in report.findings if f.timing}
    quiet = [
        inert(
            f"  {row.workload} ({row.target}): {units.spread(t.base_median, t.base_iqr)} → "
            f"{units.spread(t.head_median, t.head_iqr)}, {units.ratio(t)}"
        )
        for row in report.workloads
        if (t := row.timing) and (row.workload, row.target) not in judged
    ]
    if quiet:
        blocks.append("\n".join(["Other timings", *quiet]))
    if estimated := [
        inert(
            f"  {row.workload} ({row.target}): {row.rate and f'{row.rate}, a step '}{row.step}, "
            f"memory {row.memory}{row.run and f', {row.run}'}"
        )
        for row in estimates.rows(report)
    ]:
        blocks.append("\n".join(["Estimated steps", *estimated]))
    colour = "green" if report.verdict == "pass" else "red"
    return "\n\n".join([*blocks, click.style(headline(report), fg=colour, bold=True)]) + "\n"


def _section(section: Section) -> Iterator[str]:
    title = "" if section.key in ("packages", "error", "regression") else f"{section.title}\n"
    for entry in section.entries:
        first, *rest = lines(entry, section.mark)
        yield title + "\n".join([click.style(first, fg=_COLOURS.get(section.mark)), *rest])
        title = ""


def lines(entry: Entry, mark: str) -> list[str]:
    finding = entry.finding
    head = ": ".join(filter(None, (entry.subject(), finding.message)))
    body = [f"    {line}" for line in explanation(finding)]
    if finding.accept:
        body.append(f"  {invitation(finding)}: {finding.accept}")
    return [inert(line) for line in (f"{mark} {head}", *body)]


def alone(finding: Finding, mark: str) -> list[str]:
    return lines(Entry(finding, ((finding.workload, finding.target),)), mark)


def explanation(finding: Finding) -> Iterator[str]:
    for at in finding.locations[:MAX_LINES] if finding.rule != "edit" else ():
        yield f"{at.note} {at.file}:{at.line}   {at.source}".strip()
    if more := len(finding.locations[MAX_LINES:]):
        yield f"and {units.plural(more, 'more line')}"
    yield from finding.details
    for delta in finding.deltas[:MAX_DELTAS]:
        yield f"{delta.instructions:>+10,.0f}  {delta.function}"
    if finding.effects:
        yield f"With it: {'; '.join(effect.message for effect in finding.effects)}."
    if finding.advice:
        yield finding.advice

"""The report for a PR comment or a job summary, cut to fit with the worst findings first."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from urllib.parse import quote

from torchgate.model import units
from torchgate.model.report import FAILING, Finding, Report
from torchgate.model.snapshot import Location
from torchgate.report import escape, estimates
from torchgate.report.outline import Entry, Section, headline, invitation, sections
from torchgate.report.overview import ChangedWorkload, changed_workloads

# In bytes. GitHub takes 65,536 characters in a comment, and 1 MiB in a job summary.
COMMENT_LIMIT = 64_000
SUMMARY_LIMIT = 1_000_000
_FOLDED = ("inconclusive", "note")
_FOOTER_ROOM = 1000
_OPEN_ROWS = 15
_MAX_CELL = 120
_OVERVIEW = "| Workload | Verdict | Cause | Figure | Before | After |\n|---|---|---|---|--:|--:|"
_ESTIMATES = (
    "| Workload | Throughput | Estimated step | Memory | Whole run |\n|---|--:|--:|--:|--:|"
)
_TABLE = "| Workload | Base | Head | Ratio |\n|---|---|---|---|"


def render(report: Report, blob_url: str = "", limit: int = SUMMARY_LIMIT, footer: str = "") -> str:
    """Locations link to `blob_url`, the project's folder at one commit."""
    parts = [f"### {'✅' if report.verdict == 'pass' else '❌'} {headline(report)}"]
    room = limit - _FOOTER_ROOM - len(footer.encode())
    overview = _table(_OVERVIEW, list(map(_overview_row, changed_workloads(report))), room // 8)
    estimated = _table(_ESTIMATES, list(map(_estimate_row, estimates.rows(report))), room // 8)
    parts += overview, estimated
    room -= len((overview + estimated).encode(errors="replace"))
    found = sections(report)
    # Edits to the gate keep some room, so that a flood of findings cannot hide them.
    reserved = room // 8 if any(section.key == "edit" for section in found) else 0
    left_out = 0
    for section in found:
        reserved = 0 if section.key == "edit" else reserved
        blocks = (_entry(entry, blob_url) for entry in section.entries)
        if not section.title:
            blocks = (f"> {block}".replace("\n", "\n> ") for block in blocks)
        elif section.key not in _FOLDED:
            blocks = (f"---\n\n{block}" if n else block for n, block in enumerate(blocks))
        full = left_out and section.key != "edit"
        kept, used = _fit(blocks, 0 if full else room - reserved)
        room -= used
        left_out += sum(len(entry.subjects) for entry in section.entries[len(kept) :])
        parts += _framed(section, kept)
    rows, _ = _fit(_timing_rows(report), 0 if left_out else room)
    if rows:
        parts.append(_fold("Timings", "\n".join([_TABLE, *rows])))
    if left_out:
        parts.append(
            f"… and {units.plural(left_out, 'more finding')}. The JSON report has them all."
        )
    return "\n\n".join(filter(None, [*parts, footer])) + "\n"


def _table(head: str, workloads: list[str], room: int) -> str:
    """Only the first rows are open, so that the findings stay near the top."""
    rows, _ = _fit(iter(workloads), room)
    if not rows:
        return ""
    parts = ["\n".join([head, *rows[:_OPEN_ROWS]])]
    if folded := rows[_OPEN_ROWS:]:
        parts.append(_fold(units.plural(len(folded), "more workload"), "\n".join([head, *folded])))
    if left_out := len(workloads) - len(rows):
        changed = " changed" * (head == _OVERVIEW)
        parts.append(f"… and {units.plural(left_out, 'more workload')}{changed}.")
    return "\n\n".join(parts)


def _estimate_row(row: estimates.EstimateRow) -> str:
    cells = row.rate or "–", row.step, row.memory, row.run or "–"
    return f"| {_workload_cell(row.workload, row.target)} | {' | '.join(cells)} |"


def _overview_row(row: ChangedWorkload) -> str:
    cause, figure, before, after = (
        escape.text(escape.clip(value, _MAX_CELL)) or "–"
        for value in (row.cause, row.figure, row.before, row.after)
    )
    if row.other_findings:
        cause += f" (and {units.plural(row.other_findings, 'other finding')})"
    # A narrow column must not part the mark from its word, or a number from its unit.
    verdict, before, after = (v.replace(" ", "&nbsp;", 1) for v in (row.verdict, before, after))
    cells = (_workload_cell(row.workload, row.target), verdict, cause, figure, before, after)
    return f"| {' | '.join(cells)} |"


def _workload_cell(workload: str, target: str) -> str:
    return escape.cell(workload) + (f" ({escape.cell(target)})" if target else "")


def _fit(blocks: Iterator[str], room: int) -> tuple[list[str], int]:
    kept: list[str] = []
    used = 0
    for block in blocks:
        size = len(block.encode(errors="replace")) + 2
        if used + size > room:
            break
        kept.append(block)
        used += size
    return kept, used


def _framed(section: Section, blocks: list[str]) -> list[str]:
    if not blocks or not section.title:
        return blocks
    if section.key in _FOLDED:
        return [_fold(section.title, "\n\n".join(blocks))]
    return ["---", f"#### {section.title}", *blocks]


def _fold(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _entry(entry: Entry, blob_url: str) -> str:
    finding = entry.finding
    subject = entry.subject(escape.code)
    message = escape.text(finding.message)
    failing = finding.status in ("error", *FAILING)
    title = ": ".join(filter(None, (subject, f"**{message}**" if failing and message else message)))
    blocks = [f"❌ {title}" if failing else title]
    verbatim = finding.rule in ("workload", "edit")
    places = finding.locations[:5] if finding.rule != "edit" else ()
    details = finding.details[:13]
    points = [_location(at, blob_url) for at in places[:3]]
    points += [] if verbatim else map(escape.text, details[:4])
    blocks.append("\n".join(f"- {point}" for point in points))
    if finding.rule == "edit" and details:
        blocks.append(escape.block(details, "diff"))
    blocks.append(escape.text(finding.advice))
    if more := "\n\n".join(_more(finding, places[3:], blob_url)):
        blocks.append(_fold("Details", more))
    if finding.accept:
        blocks.append(f"{invitation(finding)}: {escape.code(finding.accept, 1000)}")
    return "\n\n".join(filter(None, blocks))


def _more(finding: Finding, places: tuple[Location, ...], blob_url: str) -> Iterator[str]:
    if finding.rule == "workload" and finding.details:
        yield escape.block(finding.details[-12:])
    points = [_location(at, blob_url) for at in places]
    points += [f"With it: {escape.text(effect.message)}" for effect in finding.effects[:16]]
    if points:
        yield "\n".join(f"- {point}" for point in points)
    if finding.deltas:
        rows = (
            f"| {d.instructions:+,.0f} | {escape.cell(d.function)} |" for d in finding.deltas[:20]
        )
        yield "\n".join(["| Instructions | Function |", "|--:|---|", *rows])


def _location(at: Location, blob_url: str) -> str:
    label = escape.code(f"{at.file}:{at.line}")
    path = posixpath.normpath(at.file)
    in_project = not at.library and not path.startswith(("..", "/"))
    if blob_url and in_project and len(path) < 400:
        label = f"[{label}]({blob_url}/{quote(path, errors='replace')}#L{at.line})"
    return " ".join(filter(None, (escape.text(at.note[:60]), label, escape.code(at.source))))


def _timing_rows(report: Report) -> Iterator[str]:
    for row in report.workloads:
        if timing := row.timing:
            cells = (
                _workload_cell(row.workload, row.target),
                units.spread(timing.base_median, timing.base_iqr),
                units.spread(timing.head_median, timing.head_iqr),
                f"{units.ratio(timing)}{' (stored)' if timing.method == 'stored' else ''}",
            )
            yield f"| {' | '.join(cells)} |"

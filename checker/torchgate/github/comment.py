"""Turns a report into the pull request's comment."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from torchgate.github import review
from torchgate.github.client import Client, GitHubError
from torchgate.github.event import Event, PullRequest, field, pull_request
from torchgate.github.gate import Gate
from torchgate.github.sticky import WRITE, Sticky
from torchgate.judge.check import with_command
from torchgate.judge.differences import file_edit
from torchgate.model.report import Finding, Report, verdict_of
from torchgate.report import markdown

MAX_LISTED_FILES = 3000


def post(report: Report, event: Event, client: Client, gate: Gate, always: bool) -> str:
    """Return what was done."""
    pull = pull_request(event, client, report.commit)
    if pull is None:
        return "this run is not for the head of an open pull request, so there is no comment"
    if event.is_relay:
        report = _rebuild_untrusted(report, event, client, pull, gate)
    footer = f"<sub>[Run, summary and HTML report]({event.run_url})</sub>" if event.run else ""
    text = markdown.render(
        report, event.blob_url(report, pull.head), markdown.COMMENT_LIMIT, footer
    )
    edited = any(finding.rule == "edit" for finding in report.findings)
    sticky = Sticky(client, event, pull, gate.id)
    done = sticky.put(text, always or edited or report.verdict != "pass")
    try:
        return done + (review.put(report, sticky) if sticky.is_current and pull.head else "")
    except GitHubError as error:
        return f"{done}, but not its suggested changes: {error}"


def _rebuild_untrusted(
    report: Report, event: Event, client: Client, pull: PullRequest, gate: Gate
) -> Report:
    """A fork wrote this report, so its commands, its verdict and its list of edits are redone."""
    command = gate.update_from_ci(pull.number, event.run)
    findings = [with_command(finding, command) for finding in report.findings]
    admitted = {
        posixpath.join(report.prefix, finding.message.partition(" ")[2])
        for finding in findings
        if finding.rule == "edit" and finding.status == "note"
    }
    files = list(client.pages(f"/repos/{event.repository}/pulls/{pull.number}/files", WRITE))
    if len(files) >= MAX_LISTED_FILES:
        message = (
            f"GitHub lists only the first {MAX_LISTED_FILES:,} files of this pull request, so it "
            "may edit baselines or the policy unseen"
        )
        advice = "Review those files by hand, or split the pull request."
        findings.insert(0, Finding("", "", "edit", "error", message, advice=advice))
    for each in files:
        for file in filter(None, (field(each, "filename"), field(each, "previous_filename"))):
            if gate.owns(file) and file not in admitted:
                findings.append(file_edit(file, []))
    return replace(report, verdict=verdict_of(tuple(findings)), findings=tuple(findings))

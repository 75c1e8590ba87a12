"""Turns a report into the pull request's comment."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from torchgate.github.client import Client
from torchgate.github.event import Event, PullRequest, field, pull_request
from torchgate.github.sticky import WRITE, Sticky
from torchgate.judge.check import UPDATE, with_command
from torchgate.judge.differences import file_edit
from torchgate.model.errors import InputError
from torchgate.model.report import Report, verdict_of
from torchgate.report import markdown

DEFAULT_ID = "default"
ID = re.compile(r"[A-Za-z0-9_][\w.+-]{0,99}", re.ASCII)


def check_id(id: str) -> str:
    if not ID.fullmatch(id):
        raise InputError(f"an id may hold letters, digits and . + _ - only, not {id!r}")
    return id


def update_command(number: int | None, run: int, id: str) -> str:
    """The command that accepts what CI measured, on a machine without that hardware."""
    source = f"--from-pr {number}" if number else f"--from-run {run}"
    return f"{UPDATE} {source}" + ("" if id == DEFAULT_ID else f" --id {id}")


def post(
    report: Report, event: Event, client: Client, id: str, always: bool, watched: Sequence[str]
) -> str:
    """`watched` holds the baselines' folder and the policy, as paths in the repository."""
    pull = pull_request(event, client)
    if pull is None:
        return (
            "this run is not for the current head of an open pull request, so there is no comment"
        )
    if event.is_relay:
        report = _distrust(report, event, client, pull, id, watched)
    footer = f"<sub>[Run, summary and HTML report]({event.run_url})</sub>" if event.run else ""
    text = markdown.render(
        report, event.blob_url(report, pull.head), markdown.COMMENT_LIMIT, footer
    )
    edited = any(finding.rule == "edit" for finding in report.findings)
    return Sticky(client, event, pull, id).put(text, always or edited or report.verdict != "pass")


def _distrust(
    report: Report, event: Event, client: Client, pull: PullRequest, id: str, watched: Sequence[str]
) -> Report:
    """A fork wrote this report, so its commands, its verdict and its list of edits are redone."""
    command = update_command(pull.number, event.run, id)
    findings = [with_command(finding, command) for finding in report.findings]
    admitted = {
        posixpath.join(report.prefix, finding.message.partition(" ")[2])
        for finding in findings
        if finding.rule == "edit" and finding.status == "note"
    }
    for each in client.pages(f"/repos/{event.repository}/pulls/{pull.number}/files", WRITE):
        for file in filter(None, (field(each, "filename"), field(each, "previous_filename"))):
            if file not in admitted and any(f"{file}/".startswith(f"{path}/") for path in watched):
                findings.append(file_edit(file, []))
    return replace(report, verdict=verdict_of(tuple(findings)), findings=tuple(findings))

"""Speaks to the Actions runner: annotations, outputs and the job summary."""

from __future__ import annotations

import posixpath
import secrets
from collections.abc import Iterator, Mapping

from torchgate.model.report import FAILING, Finding, Report
from torchgate.report.text import explanation

# GitHub shows ten of each severity for a whole composite action, and its failure is one error.
MAX_ERRORS = 9
MAX_WARNINGS = 6
MAX_MESSAGE = 4000


def _escape(text: str) -> str:
    escaped = text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    return escaped.replace("##[", "## [").replace("\x1b", " ")


def command(severity: str, message: str, **properties: object) -> str:
    pairs = ",".join(
        f"{key}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{severity}{' ' if pairs else ''}{pairs}::{_escape(message[:MAX_MESSAGE])}"


def annotate(report: Report) -> Iterator[str]:
    errors = [each for each in report.findings if each.status in ("error", *FAILING)]
    warnings = [each for each in report.findings if each.rule == "edit" and each.details]
    for severity, findings in (
        ("error", errors[:MAX_ERRORS]),
        ("warning", warnings[:MAX_WARNINGS]),
    ):
        for finding in findings:
            yield _annotation(severity, finding, report.prefix)


def _annotation(severity: str, finding: Finding, prefix: str) -> str:
    lines = [finding.message, *explanation(finding), finding.accept]
    place: dict[str, object] = {}
    if at := next((each for each in finding.locations if not each.library), None):
        place = {"file": posixpath.normpath(posixpath.join(prefix, at.file)), "line": at.line}
    title = " ".join(
        filter(None, ("torchgate", finding.workload, finding.target and f"({finding.target})"))
    )
    return command(severity, "\n".join(filter(None, lines)), **place, title=title)


def set_outputs(environ: Mapping[str, str], outputs: Mapping[str, object]) -> None:
    end = secrets.token_hex(16)
    _append(
        environ, "GITHUB_OUTPUT", "".join(f"{k}<<{end}\n{v}\n{end}\n" for k, v in outputs.items())
    )


def add_summary(environ: Mapping[str, str], text: str) -> None:
    _append(environ, "GITHUB_STEP_SUMMARY", text)


def _append(environ: Mapping[str, str], variable: str, text: str) -> None:
    if path := environ.get(variable):
        with open(path, "a", encoding="utf-8", errors="replace") as file:
            file.write(text)

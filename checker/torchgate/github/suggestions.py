"""Finds each hunk that was proved to be a cause in the pull request's diff, and its undoing.

The text comes from GitHub's diff and never from the report, which a fork may have written.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from torchgate.model.hunks import digest
from torchgate.model.report import Finding, Report
from torchgate.report import escape

MAX_SUGGESTIONS = 5
MAX_CHARACTERS = 20_000
_HEADER = re.compile(r"^@@ -\d+(?:,\d+)? \+(\d+)(?:,\d+)? @@.*\n", re.MULTILINE)


@dataclass(frozen=True)
class Suggestion:
    """`text` takes the place of these lines of the head. GitHub allows only lines of the diff."""

    path: str
    lines: range
    text: tuple[str, ...]
    digest: str

    def body(self, finding: Finding) -> str:
        ticks = max(map(len, re.findall("`+", "\n".join(self.text))), default=0)
        fence = "`" * max(3, ticks + 1)
        said = f"{escape.code(finding.workload)}: {escape.text(finding.message)}."
        checked = "Checked: with only this edit undone, the job runs and the regression is gone."
        return "\n".join([said, "", checked, "", f"{fence}suggestion", *self.text, fence])


def proved(report: Report) -> list[Finding]:
    own = (each for each in report.findings if each.status == "regression" and not each.proof[1:])
    return [each for each in own if each.proof and each.proof[0].digest]


def of_report(report: Report, patches: Mapping[str, str]) -> dict[Suggestion, str]:
    """Each with its comment. Of hunks that are alike, only one at the proved line will do."""
    found: dict[Suggestion, str] = {}
    for finding in proved(report):
        hunk = finding.proof[0]
        path = posixpath.normpath(posixpath.join(report.prefix, hunk.file))
        alike = [
            each for each in _undoings(path, patches.get(path, "")) if each.digest == hunk.digest
        ]
        near = [each for each in alike if not alike[1:] or abs(each.lines.start - hunk.line) <= 1]
        if len(near) == 1 and len(body := near[0].body(finding)) <= MAX_CHARACTERS:
            found.setdefault(near[0], body)
    return dict(list(found.items())[:MAX_SUGGESTIONS])


def _undoings(path: str, patch: str) -> Iterator[Suggestion]:
    parts = _HEADER.split(patch)
    for start, text in zip(parts[1::2], parts[2::2], strict=True):
        rows = [each.rstrip("\r") for each in text.split("\n") if each[:1] in (" ", "+", "-")]
        runs = [list(own) for _, own in groupby(rows, key=lambda each: each[0] == " ")]
        line = int(start)
        for number, run in enumerate(runs):
            before, after = (tuple(e[1:] for e in run if e[0] != sign) for sign in "+-")
            key = digest(map(str.encode, before), map(str.encode, after))
            if run[0][0] == " ":
                pass
            elif after:
                yield Suggestion(path, range(line, line + len(after)), before, key)
            # A comment needs a line, so deleted lines come back beside their neighbour.
            elif number:
                yield Suggestion(
                    path, range(line - 1, line), (runs[number - 1][-1][1:], *before), key
                )
            elif runs[1:]:
                yield Suggestion(path, range(line, line + 1), (*before, runs[1][0][1:]), key)
            line += len(after)

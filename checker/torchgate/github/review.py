"""Keeps one review comment for each suggested change, and withdraws the others."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from torchgate.github import suggestions
from torchgate.github.client import GitHubError
from torchgate.github.event import field
from torchgate.github.sticky import WRITE, Sticky
from torchgate.model.report import Report
from torchgate.model.units import plural

_SAME_PLACE = ("path", "line", "start_line")


def put(report: Report, sticky: Sticky) -> str:
    """Return what stands, or nothing."""
    client, pull = sticky.client, f"{sticky.repo}/pulls/{sticky.pull.number}"
    comments = f"{sticky.repo}/pulls/comments"
    files = client.pages(f"{pull}/files", WRITE) if suggestions.proved(report) else ()
    patches = {field(each, "filename"): field(each, "patch") or "" for each in files}
    wanted = suggestions.of_report(report, patches)
    marker = f"\n<!-- torchgate suggestion id={sticky.id} -->"
    own = [
        each
        for each in client.pages(f"{pull}/comments", WRITE)
        if (field(each, "body") or "").rstrip().endswith(marker) and sticky.is_ours(each)
    ]
    new = []
    for suggestion, text in wanted.items():
        place, body = _place(suggestion), {"body": text + marker}
        # GitHub moves a comment with its lines, and takes them away once they are edited.
        same = (e for e in own if all(field(e, k) == place.get(k) for k in _SAME_PLACE))
        if not (standing := next(same, None)):
            new.append(body | place | {"commit_id": sticky.pull.head})
            continue
        own.remove(standing)
        if standing["body"] != body["body"]:
            client.request("PATCH", f"{comments}/{standing['id']}", WRITE, json=body)
    for each in own:
        with suppress(GitHubError):
            client.request("DELETE", f"{comments}/{each['id']}", WRITE)
    for each in new:
        client.request("POST", f"{pull}/comments", WRITE, repeatable=False, json=each)
    return f", with {plural(len(wanted), 'suggested change')}" * bool(wanted)


def _place(suggestion: suggestions.Suggestion) -> dict[str, Any]:
    lines = suggestion.lines
    first = {"start_line": lines[0], "start_side": "RIGHT"} if lines[1:] else {}
    return {"path": suggestion.path, "line": lines[-1], "side": "RIGHT"} | first

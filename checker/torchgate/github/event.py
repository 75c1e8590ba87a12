"""The run and the event that the `GITHUB_*` variables describe."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from torchgate.formats import files, json_text
from torchgate.github.client import Client
from torchgate.model.errors import InputError
from torchgate.model.report import Report

COMMIT = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")


@dataclass(frozen=True)
class Event:
    name: str
    payload: dict[str, Any]
    repository: str
    server_url: str
    api_url: str
    graphql_url: str
    run: int
    attempt: int

    @staticmethod
    def read(environ: Mapping[str, str], measured_here: bool = False) -> Event:
        for name in ("GITHUB_REPOSITORY", "GITHUB_EVENT_PATH"):
            if not environ.get(name):
                raise InputError(f"{name} is not set. This command runs in GitHub Actions.")
        path = Path(environ["GITHUB_EVENT_PATH"])
        payload = json_text.parse(path, files.read(path, 32 * files.MIB)).data
        api_url = environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        # Under workflow_run, the run that measured is the one that counts for order and links.
        measured = {} if measured_here else field(payload, "workflow_run") or {}
        return Event(
            environ.get("GITHUB_EVENT_NAME", ""),
            payload,
            environ["GITHUB_REPOSITORY"],
            environ.get("GITHUB_SERVER_URL", "https://github.com"),
            api_url,
            environ.get("GITHUB_GRAPHQL_URL", f"{api_url.removesuffix('/v3')}/graphql"),
            _number(measured.get("id", environ.get("GITHUB_RUN_ID"))),
            _number(measured.get("run_attempt", environ.get("GITHUB_RUN_ATTEMPT"))),
        )

    def get(self, *path: str) -> Any:
        return field(self.payload, *path)

    @property
    def is_relay(self) -> bool:
        return self.get("workflow_run") is not None

    @property
    def is_read_only(self) -> bool:
        """Whether the PR comes from a fork or from Dependabot, whose tokens cannot write."""
        head, base = (self.get("pull_request", side, "repo", "id") for side in ("head", "base"))
        return bool(head != base or self.get("pull_request", "user", "login") == "dependabot[bot]")

    @property
    def run_url(self) -> str:
        return f"{self.server_url}/{self.repository}/actions/runs/{self.run}" if self.run else ""

    def blob_url(self, report: Report, head: str = "") -> str:
        commit = report.commit if COMMIT.fullmatch(report.commit) else head
        if not commit or ".." in report.prefix or len(report.prefix) > 200:
            return ""
        folder = quote(report.prefix, errors="replace")
        return f"{self.server_url}/{self.repository}/blob/{commit}/{folder}".rstrip("/")


@dataclass(frozen=True)
class PullRequest:
    number: int
    head: str


def field(data: Any, *path: str) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _number(value: object) -> int:
    return int(str(value)) if str(value).isdecimal() else 0


def pull_request(event: Event, client: Client, measured: str = "") -> PullRequest | None:
    """`measured` is the commit that the report claims to be of."""
    if number := event.get("pull_request", "number") or event.get("number"):
        return PullRequest(int(number), event.get("pull_request", "head", "sha") or "")
    run = event.get("workflow_run")
    if field(run, "event") != "pull_request":
        return None
    # The payload lists no PR for a fork, and nothing that the fork uploaded can be believed.
    owner = field(run, "head_repository", "owner", "login")
    candidates = client.pages(
        f"/repos/{event.repository}/pulls",
        "pull-requests: write",
        state="open",
        head=f"{owner}:{field(run, 'head_branch')}",
    )
    matching = [
        each
        for each in candidates
        if field(each, "head", "sha") == field(run, "head_sha")
        and field(each, "head", "repo", "id") == (field(run, "head_repository", "id") or -1)
    ]
    if len(matching) > 1:  # One branch can be proposed to several, each with its own test merge.
        matching = [each for each in matching if each.get("merge_commit_sha") == measured]
    return PullRequest(matching[0]["number"], run["head_sha"]) if len(matching) == 1 else None

"""Keeps exactly one comment for each id on a pull request."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torchgate.github.client import ATTEMPTS, Client, GitHubError, Uncertain
from torchgate.github.event import Event, PullRequest, field

WRITE = "pull-requests: write"
# Only the last line counts, where no text from a report can stand.
_MARKER = re.compile(r"\n<!-- torchgate id=(\S+) run=(\d+) attempt=(\d+) -->\s*\Z")


@dataclass(frozen=True)
class Comment:
    id: int
    body: str
    order: tuple[int, int]


class Sticky:
    def __init__(self, client: Client, event: Event, pull: PullRequest, id: str) -> None:
        self.client = client
        self.event = event
        self.pull = pull
        self.id = id
        self.repo = f"/repos/{event.repository}"
        self.order = event.run, event.attempt
        self.author = ""
        # Whether this run has written the comment, or found it up to date.
        self.is_current = False

    def put(self, text: str, create: bool) -> str:
        """Revise the comment, or create it if `create`. Return what was done."""
        body = (
            f"{text}\n<!-- torchgate id={self.id} run={self.order[0]} attempt={self.order[1]} -->"
        )
        for attempt in range(ATTEMPTS):
            own = self._own()
            if not own and not create:
                return "no comment is needed"
            if (self.order[0] and any(c.order > self.order for c in own)) or self._superseded():
                return "a newer run or commit has taken over, so the comment was left alone"
            try:
                done = self._revise(own, body) if own else self._create(body)
                self.is_current = True
                return done
            except GitHubError as error:
                # A POST may have landed although its reply was lost, and a comment may have been
                # deleted since it was listed. Listing again tells.
                again = error.status == 404 if own else isinstance(error, Uncertain)
                if not again or attempt + 1 == ATTEMPTS or not self.client.pause(2.0**attempt):
                    raise
        raise AssertionError("unreachable")

    def _create(self, body: str) -> str:
        path = f"{self.repo}/issues/{self.pull.number}/comments"
        created = self.client.json("POST", path, WRITE, repeatable=False, json={"body": body})
        self.author = field(created, "user", "login") or self.author
        # Another job may have posted at the same moment.
        with suppress(GitHubError):
            if len(own := self._own()) > 1:
                self._revise(own, max(reversed(own), key=lambda comment: comment.order).body)
        return "created the comment"

    def _revise(self, own: list[Comment], body: str) -> str:
        first, *duplicates = own
        if first.body != body:
            path = f"{self.repo}/issues/comments/{first.id}"
            self.client.request("PATCH", path, WRITE, json={"body": body})
        for duplicate in duplicates:
            with suppress(GitHubError):
                self.client.request("DELETE", f"{self.repo}/issues/comments/{duplicate.id}", WRITE)
        return "the comment is up to date" if first.body == body else "revised the comment"

    def _own(self) -> list[Comment]:
        """Anyone can paste a marker, so the author must match too."""
        own = []
        for each in self.client.pages(f"{self.repo}/issues/{self.pull.number}/comments", WRITE):
            marker = _MARKER.search(field(each, "body") or "")
            if marker and marker[1] == self.id and self.is_ours(each):
                own.append(Comment(each["id"], each["body"], (int(marker[2]), int(marker[3]))))
        return own

    def is_ours(self, comment: Any) -> bool:
        self.author = self.author or self._identify()
        return str(field(comment, "user", "login")).lower() == self.author.lower()

    def _identify(self) -> str:
        """A personal token has a user. An App's token, as GITHUB_TOKEN is, has only a viewer."""
        try:
            return str(field(self.client.json("GET", "/user"), "login"))
        except GitHubError as error:
            if error.status not in (401, 403, 404):
                raise
        with suppress(GitHubError):
            query = {"query": "query { viewer { login } }"}
            answer = self.client.json("POST", self.event.graphql_url, json=query)
            if login := field(answer, "data", "viewer", "login"):
                return f"{login.removesuffix('[bot]')}[bot]"
        return "github-actions[bot]"

    def _superseded(self) -> bool:
        with suppress(GitHubError):  # The order of runs still protects an existing comment.
            live = self.client.json("GET", f"{self.repo}/pulls/{self.pull.number}")
            return bool(self.pull.head) and field(live, "head", "sha") not in (None, self.pull.head)
        return False

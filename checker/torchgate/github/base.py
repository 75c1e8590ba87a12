"""Finds the commit that a run should be compared with, and fetches it into a shallow clone."""

from __future__ import annotations

import base64
import re

from torchgate.github.event import Event
from torchgate.measure import git
from torchgate.measure.git import GitError, Repository

DEPTHS = (64, 1024, 2**31 - 1)


class BaseFinder:
    def __init__(self, repository: Repository, event: Event, token: str) -> None:
        self.repository = repository
        self.event = event
        self.token = token

    def find(self, ref: str) -> str:
        """`ref` is "auto" for the event's own base. The result is empty if it has none."""
        if ref != "auto":
            return self._have(ref)
        if self.event.get("pull_request"):
            return self._of_pull_request()
        commit = self.event.get("merge_group", "base_sha") or self.event.get("before") or ""
        return self._have(commit) if commit.strip("0") else ""

    def _of_pull_request(self) -> str:
        """The event's base.sha can lag behind. The test merge's first parent cannot."""
        header = git.text(self.repository.root, "cat-file", "commit", "HEAD").partition("\n\n")[0]
        parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
        if parents[1:] == [self.event.get("pull_request", "head", "sha")]:
            return self._have(parents[0])
        base = self._have(self.event.get("pull_request", "base", "sha") or "")
        for depth in DEPTHS:
            if fork_point := self.repository.lookup(f"{base}..."):
                return fork_point
            self._fetch(depth, base, self.repository.resolve("HEAD"))
        return self.repository.resolve(f"{base}...")

    def _have(self, ref: str) -> str:
        if commit := self.repository.lookup(ref):
            return commit
        self._fetch(1, ref.removeprefix("origin/"))
        return self.repository.resolve("FETCH_HEAD")

    def _fetch(self, depth: int, *refs: str) -> None:
        root = self.repository.root
        shallow = git.text(root, "rev-parse", "--is-shallow-repository") == "true"
        options = ["--quiet", "--no-tags", "--no-recurse-submodules"]
        options += [f"--depth={depth}"] if shallow else []
        try:
            git.run(
                root,
                "fetch",
                *options,
                "--end-of-options",
                "origin",
                *refs,
                environ=self._credentials(),
            )
        except GitError as error:
            raise GitError(str(error).replace(self.token or "\0", "***")) from None

    def _credentials(self) -> dict[str, str]:
        """The token is in this one command's environment, and never on disk or in its arguments."""
        variables = {"GIT_TERMINAL_PROMPT": "0"}
        if not self.token:
            return variables
        secret = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
        key = f"http.{self.event.server_url}/.extraheader"
        # The empty value drops a header that actions/checkout left, which would come twice.
        for number, value in enumerate(("", f"Authorization: basic {secret}")):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return variables | {"GIT_CONFIG_COUNT": "2"}

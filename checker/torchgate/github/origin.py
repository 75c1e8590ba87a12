"""Fetches from the checkout's `origin` with the token, which later steps do not have."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from torchgate.measure.repo import git
from torchgate.measure.repo.git import GitError, Repository

EVERYTHING = 2**31 - 1
_QUIETLY = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")


@dataclass(frozen=True)
class Origin:
    repository: Repository
    server_url: str
    token: str

    @property
    def offline(self) -> Repository:
        """Otherwise a partial clone fetches all history to say whether it has one commit."""
        return replace(self.repository, environ={"GIT_ALLOW_PROTOCOL": "none"})

    @contextmanager
    def online(self, settings: Mapping[str, str] | None = None) -> Iterator[Repository]:
        """The token is in git's environment, and never on disk or in its arguments."""
        chosen = list((settings or {}).items())
        if self.token:
            secret = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
            header = f"http.{self.server_url}/.extraheader"
            # The empty value drops a header that actions/checkout left, which would come twice.
            chosen += [(header, ""), (header, f"Authorization: basic {secret}")]
        environ = {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(len(chosen))}
        for number, (key, value) in enumerate(chosen):
            environ |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        try:
            yield replace(self.repository, environ=environ)
        except GitError as error:
            raise GitError(str(error).replace(self.token or "\0", "***")) from None

    def refs(self, *patterns: str) -> dict[str, str]:
        """The commit of each ref whose name ends in a pattern. A tag gives what it points to."""
        peeled = [f"{pattern}^{{}}" for pattern in patterns]
        with self.online() as repository:
            listed = repository.text("ls-remote", "--end-of-options", "origin", *patterns, *peeled)
        rows = (line.partition("\t") for line in listed.splitlines())
        return {name.removesuffix("^{}"): commit for commit, _, name in rows}

    def fetch(self, depth: int, *commits: str) -> None:
        """By id, so that no ref is written. A complete clone stays complete."""
        with self.online() as repository:
            limit = [f"--depth={min(depth, EVERYTHING)}"] if repository.boundary() else []
            _fetch(repository, limit, commits)

    def fetch_files(self, *blobs: str) -> None:
        # If the clone named its commits, the server would take it to have their files.
        with self.online({"fetch.negotiationAlgorithm": "noop"}) as repository:
            _fetch(repository, ["--filter=blob:none"], blobs)


def _fetch(repository: Repository, options: list[str], objects: tuple[str, ...]) -> None:
    git.run(
        repository.root,
        *("fetch", *_QUIETLY, *options, "--stdin", "origin"),
        environ=repository.environ,
        given="".join(f"{each}\n" for each in objects),
    )

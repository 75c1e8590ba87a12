"""Fetches the files that a partial clone or Git LFS would otherwise ask for without the token."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from torchgate.github.origin import Origin
from torchgate.measure.repo.git import GitError

MAX_COMMITS = 200
MAX_FILES = 5000


def base(origin: Origin, commit: str, to_measure: bool) -> None:
    """Do what the later steps will do, so that git fetches just that, however sparse it is."""
    partial = origin.offline.is_partial()
    with origin.online() as repository:
        if to_measure and (partial or repository.uses_lfs()):
            scratch = tempfile.TemporaryDirectory(dir=os.environ.get("RUNNER_TEMP"))
            with scratch as folder, repository.worktree(commit, Path(folder, "base")):
                pass
        if partial:
            repository.edited_files(commit)


def history(origin: Origin, baselines: str) -> None:
    """The baselines' earlier versions. The HTML report can do without them."""
    if not origin.offline.is_partial():
        return
    with suppress(GitError):
        listed = origin.offline.text(
            *("rev-list", "--objects", "--missing=print", f"--max-count={MAX_COMMITS}"),
            *("HEAD", "--", f":(literal){baselines}"),
        )
        if missing := [line[1:] for line in listed.splitlines() if line.startswith("?")]:
            origin.fetch_files(*missing[:MAX_FILES])

"""Reads a baseline's earlier versions from git."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from torchgate.formats import store
from torchgate.measure.repo import git
from torchgate.model.baseline import Baseline
from torchgate.model.errors import InputError

MAX_VERSIONS = 30


def versions(repository: git.Repository, path: Path) -> list[tuple[str, Baseline]]:
    """Oldest first, without the versions that cannot be read."""
    file = os.path.relpath(path, repository.root)
    found = []
    with suppress(git.GitError):
        log = git.text(
            repository.root, "log", f"-{MAX_VERSIONS}", "--format=%h", "--", f":(literal){file}"
        )
        for commit in reversed(log.split()):
            with suppress(InputError):
                found.append((commit, store.decode(path, repository.show(commit, file) or b"")))
    return found

"""What torchgate asks of git. Nothing here writes to the user's working tree or index."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torchgate.measure.environ import without_secrets
from torchgate.model.errors import InputError

_HUNK = re.compile(r"@@ -\S+ \+(\d+)(?:,(\d+))? @@")
_SETTINGS = ("core.hooksPath=/dev/null", "core.quotePath=false", "advice.detachedHead=false")
# Set when torchgate runs inside a git hook, where they would point a worktree at the user's index.
_HOOK_VARIABLES = ("GIT_INDEX_FILE", "GIT_DIR", "GIT_WORK_TREE")


class GitError(InputError):
    pass


def run(folder: Path, *arguments: str, environ: Mapping[str, str] | None = None) -> bytes:
    # In a job container, the workspace belongs to another user than the one that runs.
    workspace = os.environ.get("GITHUB_WORKSPACE")
    chosen = [*_SETTINGS, *([f"safe.directory={workspace}"] if workspace else [])]
    settings = [part for setting in chosen for part in ("-c", setting)]
    inherited = {k: v for k, v in without_secrets().items() if k not in _HOOK_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env=inherited | {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"} | dict(environ or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise GitError(f"git could not be started: {error.strerror}") from error
    if done.returncode:
        said = (done.stdout + done.stderr).decode(errors="replace").strip()
        raise GitError(f"git {arguments[0]} failed: {said}")
    return done.stdout


def text(folder: Path, *arguments: str) -> str:
    return run(folder, *arguments).decode(errors="replace").strip()


def _paths(listing: bytes) -> list[str]:
    return [os.fsdecode(each) for each in listing.split(b"\0") if each]


@dataclass(frozen=True)
class Repository:
    """`root` is the project, which may be a folder inside `top`."""

    root: Path
    top: Path

    @staticmethod
    def find(root: Path) -> Repository | None:
        try:
            return Repository.require(root)
        except GitError:
            return None

    @staticmethod
    def require(root: Path) -> Repository:
        return Repository(root, Path(text(root, "rev-parse", "--show-toplevel")).resolve())

    @property
    def prefix(self) -> str:
        return "" if self.root == self.top else self.root.relative_to(self.top).as_posix()

    def lookup(self, ref: str) -> str:
        """The commit that `ref` names, or nothing. `main...` is where HEAD left main."""
        try:
            if ref.endswith("..."):
                return text(self.root, "merge-base", "--end-of-options", ref[:-3], "HEAD")
            return text(self.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitError:
            return ""

    def resolve(self, ref: str) -> str:
        if not (commit := self.lookup(ref)):
            raise GitError(f"{ref!r} names no commit here. In a shallow clone, fetch it first.")
        return commit

    def show(self, commit: str, file: str) -> bytes | None:
        try:
            return run(self.root, "cat-file", "blob", f"{commit}:./{file}")
        except GitError:
            return None

    def untracked(self, *paths: str) -> list[str]:
        return _paths(
            run(self.root, "ls-files", "-z", "--others", "--exclude-standard", "--", *paths)
        )

    def changed_files(self, commit: str, *paths: str) -> list[str]:
        """Files that may differ from `commit`, relative to the project."""
        listed = run(
            self.root, "diff-index", "-z", "--name-only", "--relative", commit, "--", *paths
        )
        return sorted({*_paths(listed), *self.untracked(*paths)})

    def tracked_files(self) -> list[str]:
        """In the whole repository, relative to its top."""
        return _paths(run(self.top, "ls-files", "-z"))

    def edited_files(self, commit: str) -> list[str]:
        """Likewise, the files whose content differs from `commit`'s, with the new ones."""
        counts = _paths(run(self.top, "diff-index", "-z", "--numstat", "--no-renames", commit))
        new = _paths(run(self.top, "ls-files", "-z", "--others", "--exclude-standard"))
        return [*(each.split("\t", 2)[2] for each in counts), *new]

    def touched_lines(self, commit: str) -> dict[str, list[range]]:
        """Python lines that were edited since `commit`, with those beside a deletion."""
        patch = text(
            self.root,
            *(
                "diff-index",
                "-p",
                "-U0",
                "-M",
                "-w",
                "--no-prefix",
                "--relative",
                commit,
                "--",
                "*.py",
            ),
        )
        touched = {file: [range(1 << 30)] for file in self.untracked("*.py")}
        file, in_header = "", False
        for line in patch.split("\n"):
            if line.startswith("diff --git "):
                in_header = True
            elif in_header and line.startswith("+++ "):
                file, in_header = line[4:].rstrip("\t"), False
            elif hunk := _HUNK.match(line):
                start, length = int(hunk[1]), int(hunk[2] or 1)
                touched.setdefault(file, []).append(range(start, start + (length or 2)))
        return touched

    @contextmanager
    def worktree(self, commit: str, folder: Path) -> Iterator[Repository]:
        try:
            run(self.root, "worktree", "add", "--detach", "--quiet", str(folder), commit)
            (folder / self.prefix).mkdir(parents=True, exist_ok=True)
            yield Repository(folder / self.prefix, folder)
        finally:
            if (folder / ".git").exists():
                run(self.root, "worktree", "remove", "--force", "--force", str(folder))

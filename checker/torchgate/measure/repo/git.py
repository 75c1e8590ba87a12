"""What torchgate asks of git. Nothing here writes to the user's working tree or index."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from torchgate.measure.repo import edits
from torchgate.measure.repo.edits import Edit
from torchgate.measure.workers.environ import without_secrets
from torchgate.model.errors import InputError

_SETTINGS = ("core.hooksPath=/dev/null", "core.quotePath=false", "advice.detachedHead=false")
# Set when torchgate runs inside a git hook, where they would point a worktree at the user's index.
_HOOK_VARIABLES = ("GIT_INDEX_FILE", "GIT_DIR", "GIT_WORK_TREE")
_CONFIGS = "*.yaml", "*.yml", "*.toml", "*.json", ":!*.github/*"
_PARTIAL = "\nThis is a partial clone, and git could not fetch the files that it lacks."


class GitError(InputError):
    pass


def run(
    folder: Path,
    *arguments: str,
    environ: Mapping[str, str] | None = None,
    given: str = "",
    allowed: tuple[int, ...] = (0,),
) -> bytes:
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
            input=given.encode(),
            capture_output=True,
        )
    except OSError as error:
        raise GitError(f"git could not be started: {error.strerror}") from error
    if done.returncode not in allowed:
        said = (done.stdout + done.stderr).decode(errors="replace").strip()
        advice = _PARTIAL if "promisor remote" in said else ""
        raise GitError(f"git {arguments[0]} failed: {said}{advice}")
    return done.stdout


def text(folder: Path, *arguments: str) -> str:
    return run(folder, *arguments).decode(errors="replace").strip()


def _paths(listing: bytes) -> list[str]:
    return [os.fsdecode(each) for each in listing.split(b"\0") if each]


def fork_sides(ref: str) -> tuple[str, str] | None:
    """A and B of `A...B`, which names their merge base. A side that is left out is HEAD."""
    left, dots, right = ref.partition("...")
    return (
        (left or "HEAD", right or "HEAD") if dots and left.count("{") == left.count("}") else None
    )


@dataclass(frozen=True)
class Repository:
    """`root` is the project, which may be a folder inside `top`."""

    root: Path
    top: Path
    environ: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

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

    def run(self, *arguments: str) -> bytes:
        return run(self.root, *arguments, environ=self.environ)

    def text(self, *arguments: str) -> str:
        return self.run(*arguments).decode(errors="replace").strip()

    def _at_top(self, *arguments: str) -> bytes:
        return run(self.top, *arguments, environ=self.environ)

    def _shared(self, name: str) -> Path:
        """A path in the .git folder that all worktrees share."""
        return self.root / self.text("rev-parse", "--git-common-dir") / name

    def boundary(self) -> set[str]:
        """The commits of a shallow clone whose parents it lacks."""
        path = self._shared("shallow")
        return set(path.read_text().split()) if path.exists() else set()

    def is_partial(self) -> bool:
        with suppress(GitError):  # No setting matches.
            return bool(self.run("config", "--get-regexp", r"\.(promisor|partialclone)$"))
        return False

    def uses_lfs(self) -> bool:
        """Whether Git LFS has brought any file. A checkout may have kept them as pointers."""
        storage = self.text("config", "--default=lfs", "--type=path", "--get", "lfs.storage")
        return any(self._shared(storage).glob("objects/*/*/*"))

    def lookup(self, ref: str) -> str:
        """The commit that `ref` names, or nothing. `main...` is where HEAD left main."""
        try:
            if sides := fork_sides(ref):
                return self.text("merge-base", "--end-of-options", *sides)
            found = self.text("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitError:
            return ""
        return "" if found.startswith("^") else found

    def resolve(self, ref: str) -> str:
        if not (commit := self.lookup(ref)):
            raise GitError(f"{ref!r} names no commit here. In a shallow clone, fetch it first.")
        return commit

    def show(self, commit: str, file: str) -> bytes | None:
        try:
            return self.run("cat-file", "blob", f"{commit}:./{file}")
        except GitError:
            return None

    def untracked(self, *paths: str) -> list[str]:
        return _paths(self.run("ls-files", "-z", "--others", "--exclude-standard", "--", *paths))

    def ignored(self) -> list[str]:
        """In the whole repository, relative to its top. An ignored folder is listed once."""
        options = "--others", "--ignored", "--exclude-standard", "--directory"
        found = set(_paths(self._at_top("ls-files", "-z", *options)))
        return sorted(p for p in found if not any(f"{each}/" in found for each in Path(p).parents))

    def changed_files(self, commit: str, *paths: str) -> list[str]:
        """Files that may differ from `commit`, relative to the project."""
        listed = self.run("diff-index", "-z", "--name-only", "--relative", commit, "--", *paths)
        return sorted({*_paths(listed), *self.untracked(*paths)})

    def tracked_files(self) -> list[str]:
        """In the whole repository, relative to its top."""
        return _paths(self._at_top("ls-files", "-z"))

    def edited_files(self, commit: str) -> list[str]:
        """Likewise, the files whose content differs from `commit`'s, with the new ones."""
        counts = _paths(self._at_top("diff-index", "-z", "--numstat", "--no-renames", commit))
        new = _paths(self._at_top("ls-files", "-z", "--others", "--exclude-standard"))
        return [*(each.split("\t", 2)[2] for each in counts), *new]

    def python_edits(self, commit: str) -> dict[str, list[Edit] | None]:
        """Since `commit`, by file. A file that git does not track has None."""
        options = "-p", "-U0", "-M", "--ignore-space-at-eol", "--relative"
        found = edits.in_patch(self.run("diff-index", *options, commit, "--", "*.py"))
        return {**found, **dict.fromkeys(self.untracked("*.py"))}

    def config_edits(self, commit: str) -> dict[str, list[Edit]]:
        options = "-p", "-U0", "--diff-filter=M", "--ignore-space-at-eol", "--relative"
        return edits.in_patch(self.run("diff-index", *options, commit, "--", *_CONFIGS))

    @contextmanager
    def worktree(self, commit: str, folder: Path) -> Iterator[Repository]:
        try:
            pointers = {} if self.uses_lfs() else {"GIT_LFS_SKIP_SMUDGE": "1"}
            add = "worktree", "add", "--detach", "--quiet", str(folder), commit
            run(self.root, *add, environ={**self.environ, **pointers})
            (folder / self.prefix).mkdir(parents=True, exist_ok=True)
            yield Repository(folder / self.prefix, folder)
        finally:
            if (folder / ".git").exists():
                self.run("worktree", "remove", "--force", "--force", str(folder))

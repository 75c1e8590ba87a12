"""A change as hunks, and a scratch worktree that holds it with some of them undone."""

from __future__ import annotations

import io
import itertools
import os
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchgate.measure.repo import edits, git
from torchgate.measure.repo.git import Repository
from torchgate.model.hunks import digest

_DIFF = ("diff", "--no-index", "--no-ext-diff", "--no-textconv", "--no-color")


@dataclass(frozen=True, eq=False)
class Hunk:
    """Paths are from the repository's top. Lines count from 0."""

    # The file before and after, or "" where there is none.
    old_path: str
    new_path: str
    old: range
    new: range
    # Otherwise it adds, deletes, renames or replaces the file, and is undone as a whole.
    is_partial: bool = False

    @property
    def path(self) -> str:
        return self.new_path or self.old_path


class Change:
    """`tree` starts as the base's worktree. Only it and `folder` are written."""

    def __init__(self, repository: Repository, commit: str, tree: Path, folder: Path) -> None:
        self.tree, self.old, self.new = tree, folder / "old", folder / "new"
        self.paths = repository.edited_files(commit)
        for side, source in ((self.old, tree), (self.new, repository.top)):
            side.mkdir()
            for path in self.paths:
                _copy(source, side, path)
        self.hunks = [hunk for pair in self._pairs(folder) for hunk in self._hunks(*pair)]

    def apply(self, undone: Collection[Hunk]) -> None:
        for path in self.paths:
            if _is_file(self.tree, path):
                (self.tree / path).unlink()
        by_file = itertools.groupby(self.hunks, lambda each: (each.old_path, each.new_path))
        for (old, new), hunks in by_file:
            own = [each for each in hunks if each in undone]
            parts = [each for each in own if each.is_partial]
            if own == parts:
                _copy(self.new, self.tree, new)
            elif old and new and old != new and self._is_text(old, new):
                _copy(self.new, self.tree, new, old)
            else:
                _copy(self.old, self.tree, old)
            if parts and _is_file(self.tree, path := new if own == parts else old):
                (self.tree / path).write_bytes(self._mixed(old, new, parts))

    def digest(self, hunk: Hunk) -> str:
        """Empty unless it is a part of a file that keeps its name."""
        if not hunk.is_partial or hunk.old_path != hunk.new_path:
            return ""
        before, after = (_lines(side / hunk.path) for side in (self.old, self.new))
        return digest(before[hunk.old.start : hunk.old.stop], after[hunk.new.start : hunk.new.stop])

    def _mixed(self, old: str, new: str, undone: list[Hunk]) -> bytes:
        before, lines = _lines(self.old / old), _lines(self.new / new)
        for each in reversed(undone):
            lines[each.new.start : each.new.stop] = before[each.old.start : each.old.stop]
        return b"".join(lines)

    def _pairs(self, folder: Path) -> Iterator[tuple[str, str]]:
        listed = git.run(folder, *_DIFF, "--name-status", "-z", "-M", "old", "new", allowed=(0, 1))
        fields = iter(map(os.fsdecode, listed.split(b"\0")))
        for status in itertools.takewhile(bool, fields):
            path = next(fields).partition("/")[2]
            if status[0] == "R":
                yield path, next(fields).partition("/")[2]
            else:
                yield path * (status != "A"), path * (status != "D")

    def _is_text(self, old: str, new: str) -> bool:
        sides = self.old / old, self.new / new
        return not any(each.is_symlink() or b"\0" in each.read_bytes() for each in sides)

    def _hunks(self, old: str, new: str) -> Iterator[Hunk]:
        found = []
        if old and new and self._is_text(old, new):
            sides = str(self.old / old), str(self.new / new)
            options = "-U0", "--inter-hunk-context=0"
            patch = git.run(self.old, *_DIFF, *options, *sides, allowed=(0, 1))
            found = [each for own in edits.in_patch(patch).values() for each in own]
        if old != new or not found:
            is_added = not old and not (self.new / new).is_symlink()
            yield Hunk(old, new, range(0), range(len(_lines(self.new / new)) if is_added else 0))
        yield from (Hunk(old, new, each.old, each.new, is_partial=True) for each in found)


def _lines(file: Path) -> list[bytes]:
    """As git counts them, by line feeds alone."""
    return io.BytesIO(file.read_bytes()).readlines()


def _is_file(top: Path, path: str) -> bool:
    """Or a link. Nothing is reached through a linked folder, which may lead out of the copy."""
    file = top / path
    is_inside = file.parent.resolve() == top.resolve() / Path(path).parent
    return is_inside and (file.is_symlink() or file.is_file())


def _copy(source: Path, target: Path, path: str, to: str = "") -> None:
    made = target / (to or path)
    if not (_is_file(source, path) and made.parent.resolve().is_relative_to(target.resolve())):
        return
    if made.is_dir() and not made.is_symlink():
        shutil.rmtree(made)
    made.parent.mkdir(parents=True, exist_ok=True)
    made.unlink(missing_ok=True)
    shutil.copy(source / path, made, follow_symlinks=False)

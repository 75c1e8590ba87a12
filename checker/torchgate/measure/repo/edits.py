"""The edits in a patch, and a Python file as they left it."""

from __future__ import annotations

import ast
import io
import tokenize
from dataclasses import dataclass
from pathlib import Path

from unidiff.patch import PatchSet

from torchgate.model import syntax


@dataclass(frozen=True)
class Edit:
    """One hunk without context. Its lines count from 0, and an empty span is where the gap is."""

    old: range
    new: range
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()

    @property
    def lines(self) -> range:
        """The numbers of the new lines, from 1."""
        return range(self.new.start + 1, self.new.stop + 1)

    @property
    def touched(self) -> list[int]:
        """Those that changed in more than white space, or else the two beside a deletion."""
        old, new = (["".join(each.split()) for each in side] for side in (self.removed, self.added))
        gone, kept = set(old), set(new)
        changed = [n for n, code in zip(self.lines, new, strict=True) if code not in gone]
        if changed or old == new:
            return changed
        return list(self.lines) if gone == kept else [self.new.start, self.new.start + 1]


def in_patch(patch: bytes) -> dict[str, list[Edit]]:
    """By each file's new path, for a patch that git made with -U0 and its usual prefixes."""
    found = {}
    # git's own first line for a file is ambiguous if the name has spaces.
    parts = (each.partition(b"\n--- ") for each in patch.split(b"\ndiff --git "))
    bare = b"\n".join(b"--- " + rest.removesuffix(b"\n") for _, _, rest in parts if rest)
    for file in PatchSet(io.StringIO(bare.decode(errors="surrogateescape") + "\n")):
        found[file.target_file.removeprefix("b/")] = [
            Edit(
                _span(hunk.source_start, hunk.source_length),
                _span(hunk.target_start, hunk.target_length),
                tuple(line.value for line in hunk if line.is_removed),
                tuple(line.value for line in hunk if line.is_added),
            )
            for hunk in file
        ]
    return found


def _span(start: int, length: int) -> range:
    """git gives an empty span the number of the line before it."""
    return range(first := start - bool(length), first + length)


def python_source(path: Path) -> tuple[list[str], ast.Module]:
    """Its lines and its tree. One that cannot be read or parsed is empty."""
    try:
        with tokenize.open(path) as opened:
            text = opened.read()
        return text.split("\n"), syntax.parse(text)
    except (OSError, SyntaxError, ValueError, RecursionError):
        return [], ast.Module([], [])

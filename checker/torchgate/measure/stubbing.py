"""Writes the stubs of files and folders."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torchgate.formats import files
from torchgate.measure.repo import project_files
from torchgate.measure.repo.git import Repository
from torchgate.measure.workers import stubs
from torchgate.measure.workers.process import Worker, WorkerError
from torchgate.model.errors import InputError
from torchgate.model.messages import MakeStub
from torchgate.stubs import FOLDER, SUFFIX

SOURCE = (".py", ".yaml", ".yml", ".toml", ".sh", ".cfg", ".ini")
_NOT_IGNORED = "# Stubs have the paths of data that git ignores, but they are committed.\n!*\n"
_MAX_TEXT_BYTES = 16 << 20
_WORD = re.compile(r"[\w./-]{1,200}")


@dataclass(frozen=True)
class Written:
    stub: Path
    # The files of its folder that are neither made up nor committed.
    lacking: tuple[Path, ...]


class Unknown(InputError):
    pass


@dataclass
class Stubbing:
    root: Path
    python: str
    environ: Mapping[str, str]

    @cached_property
    def tracked(self) -> set[Path]:
        """With the source files that are about to be committed."""
        if not (repository := Repository.find(self.root)):
            return {e for e in map(Path, project_files.files(self.root)) if e.suffix in SOURCE}

        def listed(*options: str) -> list[Path]:
            names = repository.text("ls-files", "-z", "--full-name", *options, "--", ":/")
            return [repository.top / name for name in names.split("\0") if name]

        new = (e for e in listed("--others", "--exclude-standard") if e.suffix in SOURCE)
        return {*listed(), *new}

    def write(self, path: Path) -> Written:
        """`path` is absolute."""
        if self.root.is_relative_to(path) or path.is_relative_to(self.root / FOLDER):
            raise InputError(f"{path} holds the project or its stubs. Name its data instead.")
        copy = stubs.file_for(self.root, path, self.environ)
        inner = [str(e.relative_to(path)) for e in self.tracked if e.is_relative_to(path)]
        request = MakeStub(str(path), self.words(path), tuple(inner))
        try:
            with Worker.start([self.python], self.environ, self.root) as worker:
                made = worker.call(request, stubs.SECONDS)
        except WorkerError as error:
            raise InputError(f"{self.shown(path)} could not be stubbed: it {error}") from None
        if made.problem:
            raise Unknown(
                f"{self.shown(path)} cannot be stubbed: {made.problem}. {self.remedy(path)}"
            )
        files.write(self.root / (stub := copy.with_name(copy.name + SUFFIX)), made.text)
        if not (rules := self.root / FOLDER / ".gitignore").exists():
            files.write(rules, _NOT_IGNORED)
        lacking = (path / name for name in made.real if name not in inner)
        return Written(
            stub,
            tuple(
                e
                for e in lacking
                if not (self.root / stubs.file_for(self.root, e, self.environ)).exists()
            ),
        )

    def is_ignored(self, stub: Path) -> bool:
        repository, options = Repository.find(self.root), ("--others", "--exclude-standard")
        path = f":(literal){self.root / stub}"
        return bool(repository and repository.text("ls-files", "--ignored", *options, "--", path))

    def shown(self, path: Path) -> str:
        return os.path.relpath(path, self.root) if path.is_relative_to(self.root) else str(path)

    def remedy(self, path: Path) -> str:
        copy = stubs.file_for(self.root, path, self.environ)
        commit = "Commit it, or put" if path.is_relative_to(self.root) else "Put"
        return f"{commit} a version that may be committed at {copy}."

    def words(self, stubbed: Path) -> tuple[str, ...]:
        found: set[str] = set()
        for file in self.tracked:
            is_other = not (file.is_relative_to(stubbed) or file.is_relative_to(self.root / FOLDER))
            if is_other and file.is_file() and file.stat().st_size <= _MAX_TEXT_BYTES:
                found.update(_WORD.findall(file.read_text("utf-8", errors="replace")))
        return tuple({*found, *(part for word in found for part in word.split("/"))})

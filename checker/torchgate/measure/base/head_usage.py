"""Finds out whether the base used anything that the change edits, from outside its worktree.

Such a base has some of the change in it, so what it measures cannot excuse the change.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from torchgate.measure.repo.git import Repository

_IN_OPEN = 0x20
_EVENT = struct.Struct("iIII")
_NATIVE = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs"}


class Edits:
    def __init__(self, repository: Repository, commit: str) -> None:
        self.top = repository.top
        self.files = [
            PurePosixPath(file)
            for file in repository.edited_files(commit)
            if "site-packages" not in file.split("/")
        ]
        self.by_name: dict[str, list[PurePosixPath]] = defaultdict(list)
        for file in {*map(PurePosixPath, repository.tracked_files()), *self.files}:
            self.by_name[file.name].append(file)

    @contextmanager
    def watch(self) -> Iterator[list[str]]:
        """Fills the list with what was opened meanwhile. Only the base may be running.

        The kernel reports it, so that native code and child processes are seen too, and nothing
        slows the base down.
        """
        libc = ctypes.CDLL(None, use_errno=True)
        descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        opened: list[str] = []
        watched = {}
        for file in (file for file in self.files if (self.top / file).is_file()):
            if (watch := libc.inotify_add_watch(descriptor, bytes(self.top / file), _IN_OPEN)) < 0:
                opened.append(f"may have opened {file}: {os.strerror(ctypes.get_errno())}")
                break
            watched[watch] = file
        try:
            yield opened
            with suppress(OSError):  # There is no event to read.
                for watch, mask, _, _ in _EVENT.iter_unpack(os.read(descriptor, 64 * _EVENT.size)):
                    if mask & _IN_OPEN:
                        opened.append(f"opened {watched[watch]} in the head's checkout")
        finally:
            if descriptor >= 0:
                os.close(descriptor)

    def installed_copies(self, modules: Mapping[str, str]) -> Iterator[str]:
        """`modules` are those that the base imported from elsewhere, each with its file."""
        for module, file in modules.items():
            path = Path(file)
            depth = module.count(".") + (path.stem == "__init__")
            for source in self.by_name.get(path.name, ()):
                # A build may rename the package, or move a file. Only content can then tell.
                in_package = depth and source.parts[-depth:] == path.parts[-depth:]
                same_place = source.parts[-depth - 1 :] == path.parts[-depth - 1 :]
                likely = same_place or in_package or source in self.files
                if likely and _is_copy(path, self.top / source, even_empty=same_place):
                    package = source.parents[depth - 1] if in_package else source
                    yield from (
                        f"imported an installed copy of {module}, and the change edits {edited}"
                        for edited in self.files
                        if edited.is_relative_to(package) or edited.suffix in _NATIVE
                    )


def _is_copy(installed: Path, source: Path, even_empty: bool) -> bool:
    with suppress(OSError):
        content = installed.read_bytes()
        return content == source.read_bytes() and bool(content or even_empty)
    return False

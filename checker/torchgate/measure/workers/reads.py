"""The files that a workload read, each as it was at that moment."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from torchgate.model.paths import inside
from torchgate.sandbox.calls import Call

EDITORS_OWN = ("~", ".swp", ".swo", ".swx", ".tmp", ".pyc", "#", "__pycache__")
_SYSTEM = ("/dev/", "/proc/", "/sys/", "/run/")
Stamp = tuple[int, ...]


def stamp(path: str, listed: bool = False) -> Stamp:
    """Changes whenever the file does. A folder's changes with its names, if it was `listed`."""
    try:
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
        names = os.listdir(path) if listed else []
        return (hash(frozenset(name for name in names if not name.endswith(EDITORS_OWN))),)
    except OSError:
        return ()


class Reads:
    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        # By path, and whether it was opened.
        self.stamps: dict[tuple[str, bool], Stamp] = {}
        # What the workload really changed itself, with the folders that hold it.
        self.written: set[str] = set()
        # The files of installed modules, which a process may have imported ahead.
        self.libraries: set[str] = set()
        # False if the kernel could not report the reads.
        self.complete = True

    def note(self, call: Call, may_write: Callable[[str], bool] = bool) -> None:
        """`may_write` tells a script's real writes from its private ones."""
        for access in filter(lambda each: not each.by_descriptor, call.accesses):
            for path in self._outside_scratch(access.path):
                if access.writes and may_write(path):
                    self.written |= {path, os.path.dirname(path)}
                if not access.writes or access.flags & os.O_RDWR:
                    self.add([path], opened=access.action == "open")

    def add(self, paths: Iterable[str], opened: bool = True) -> None:
        for path in paths:
            if (path, opened) not in self.stamps:
                self.stamps[path, opened] = stamp(path, opened)

    def add_libraries(self, files: Iterable[str]) -> None:
        self.libraries.update(files)
        self.add(self.libraries)

    def changed(self) -> set[str]:
        return {path for (path, opened), old in self.stamps.items() if stamp(path, opened) != old}

    def _outside_scratch(self, path: str) -> Iterator[str]:
        """A private copy's file stands for the original, and the base's link for its target."""
        if "__pycache__" in path or path.startswith(_SYSTEM):
            return
        path = str(Path(path))
        if inside(path, f"{self.scratch}/views"):
            path = "/" + "/".join(Path(path).relative_to(self.scratch).parts[3:])
        if inside(path, self.scratch):
            path = os.path.realpath(path)
        if not inside(path, self.scratch):
            yield path

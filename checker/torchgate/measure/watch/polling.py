"""Notices edits to the project's files, by polling."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from torchgate.measure.repo import project_files

POLL_SECONDS = 0.1
# An editor saves in several steps, and a checkout writes many files.
SETTLE_SECONDS = 0.03
_EDITORS_OWN = ("~", ".swp", ".swo", ".swx", ".tmp", ".pyc", "#")
Stamps = dict[str, tuple[int, int, int]]


class Changes:
    """Paths are relative to `root`. `inputs` are files and folders that no workload writes."""

    def __init__(
        self,
        root: Path,
        inputs: Iterable[Path],
        outputs: Iterable[Path],
        say: Callable[[str], None],
    ) -> None:
        self.root = root
        self.say = say
        self.inputs = [os.path.relpath(each, root) for each in inputs]
        self.outputs = {os.path.relpath(each, root) for each in outputs}
        # Files that are watched although they lie outside the root or in a hidden folder.
        self.more: set[str] = set()
        self.written: set[str] = set()
        self.stamps = self._scan()

    def follow(self, files: Collection[str]) -> None:
        new = set(files) - self.stamps.keys() - self.more
        self.more |= new
        self.stamps |= {path: stamp for path, stamp in self._scan().items() if path in new}

    def during_run(self) -> set[str]:
        """What has changed since the run began, apart from what the workloads write themselves."""
        existing = set(self.stamps)
        changed = self._changed()
        edits = set(filter(self._is_edited_by_people, changed))
        for path in sorted(changed & self.written):
            self.say(f"{path} changes in every run, so it is not watched")
            self.outputs.add(path)
            self.stamps.pop(path, None)
        self.written = changed - edits
        return edits | (changed & existing) - self.outputs

    def wait(self) -> set[str]:
        while True:
            began = time.monotonic()
            if changed := self._changed():
                break
            time.sleep(max(POLL_SECONDS, 4 * (time.monotonic() - began)))
        time.sleep(SETTLE_SECONDS)
        return changed | self._changed()

    def _is_edited_by_people(self, path: str) -> bool:
        return path.endswith(".py") or any(map(Path(path).is_relative_to, self.inputs))

    def _changed(self) -> set[str]:
        old, self.stamps = self.stamps, self._scan()
        return {path for path, _ in old.items() ^ self.stamps.items()}

    def _scan(self) -> Stamps:
        streams = set()
        for descriptor in (1, 2):
            with suppress(OSError):
                status = os.fstat(descriptor)
                streams.add((status.st_dev, status.st_ino))
        start, stamps = len(os.path.join(self.root, "")), {}
        for path in {
            *(each[start:] for each in project_files.files(self.root)),
            *self.more,
        } - self.outputs:
            with suppress(OSError):
                status = os.stat(os.path.join(self.root, path))
                if (
                    not path.endswith(_EDITORS_OWN)
                    and (status.st_dev, status.st_ino) not in streams
                ):
                    stamps[path] = status.st_mtime_ns, status.st_size, status.st_ino
        return stamps

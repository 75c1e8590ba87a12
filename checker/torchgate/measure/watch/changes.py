"""Notices edits to the project's files and to whatever its workloads read."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from torchgate.measure.repo import project_files
from torchgate.measure.workers.reads import EDITORS_OWN, Reads, Stamp, stamp
from torchgate.model.paths import inside

# It looks this often even if the system reports nothing, as on a network's file system.
POLL_MILLISECONDS = 2000
# An editor saves in several steps, and a checkout writes many files.
SETTLE_MILLISECONDS = 30


class Changes:
    """`inputs` are files and folders that no workload writes, and `outputs` are torchgate's."""

    def __init__(self, root: Path, inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
        self.root = root
        self.inputs = list(map(os.path.abspath, inputs))
        self.outputs = set(map(os.path.abspath, outputs))
        self.stamps = self._scan()

    def after_run(self, reads: Collection[Reads]) -> set[str]:
        """Wait for an edit, unless one came during the run. Returns paths from the root."""
        own = {path for each in reads for path in each.written}
        own |= {*self.outputs, *map(os.path.dirname, self.outputs)}
        read = {key: old for each in reads for key, old in each.stamps.items()}
        # A change during the run is an edit only if it is to something that the workloads use.
        changed = set(filter(self._is_source, self._changed()))
        changed |= {path for each in reads for path in each.changed()} - own
        read |= {key: stamp(*key) for key in read if key[0] in own}
        wake_ups = _events_beside({*self.stamps, *(path for path, _ in read)})
        while not changed:
            changed = self._changed() | {key[0] for key, old in read.items() if stamp(*key) != old}
            if not changed:
                next(wake_ups)
        return {os.path.relpath(path, self.root) for path in changed | self._changed()}

    def _is_source(self, path: str) -> bool:
        return path.endswith(".py") or any(inside(path, each) for each in self.inputs)

    def _changed(self) -> set[str]:
        old, self.stamps = self.stamps, self._scan()
        return {path for path, _ in old.items() ^ self.stamps.items()}

    def _scan(self) -> dict[str, Stamp]:
        """Without the files to which torchgate's own output is redirected."""
        paths = {*project_files.files(self.root), *self.inputs} - self.outputs
        paths.update(path for each in self.inputs for path in project_files.files(Path(each)))
        for descriptor in (1, 2):
            with suppress(OSError):
                paths.discard(os.readlink(f"/proc/self/fd/{descriptor}"))
        return {path: stamp(path) for path in paths if not path.endswith(EDITORS_OWN)}


def _events_beside(paths: Iterable[str]) -> Iterator[object]:
    """An event only says when to look, since saving a file need not change it."""
    import watchfiles  # It takes a tenth of a second, which no other command should.

    folders = filter(os.path.isdir, {os.path.dirname(each) for each in paths})
    yield from watchfiles.watch(
        *folders,
        watch_filter=None,
        recursive=False,
        step=SETTLE_MILLISECONDS,
        rust_timeout=POLL_MILLISECONDS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )

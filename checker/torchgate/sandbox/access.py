"""Works out which paths a workload may really change."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from torchgate.model.paths import inside

SHARED_MEMORY = "/dev/shm"
# These hold no file.
_DEVICES = ("/dev", "/proc")
_TEMPORARY = ("/tmp", "/var/tmp", "/var/cache", SHARED_MEMORY)
_FOLDER_VARIABLES = ("TMPDIR", "TEMP", "TMP", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "HF_HOME")
# Links to data or checkpoints are looked for among so many entries of the project, nearest first.
_MAX_ENTRIES = 50_000
_MAX_FOLDER_ENTRIES = 5000
_MAX_LINKS = 64


@dataclass(frozen=True)
class WriteAccess:
    """The deepest of these paths around a file decides. Outside all of them it is protected."""

    writable: tuple[str, ...]
    # Where a workload is likely to write. Each gets an overlay of its own.
    private: tuple[str, ...]

    def allows(self, path: str) -> bool:
        around = (each for each in (*self.private, *self.writable) if inside(path, each))
        return max(around, key=len, default=None) not in (None, *self.private)


def is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in ("pyvenv.cfg", "conda-meta"))


def expanded(path: str, environ: Mapping[str, str]) -> str:
    home = environ.get("HOME") or str(Path.home())
    return home + path[1:] if path == "~" or path.startswith("~/") else path


def for_workload(
    root: Path,
    checkouts: Sequence[Path],
    writes: Sequence[str],
    own: WriteAccess,
    environ: Mapping[str, str],
) -> WriteAccess:
    """`own` covers torchgate's folders. One of `writes` that does not exist yet is made."""

    def resolved(path: str) -> str:
        return os.path.realpath(root / expanded(path, environ))

    chosen = {_made(resolved(each), is_folder=each.endswith("/")) for each in writes}
    projects = set(map(os.path.realpath, checkouts))
    let_through = [*_DEVICES, *projects]
    linked = {
        target
        for target in _link_targets(root)
        if not any(inside(target, each) for each in let_through)
    }
    # Each protected path costs a mount, and a project may link to many files of one folder.
    if len(linked) > _MAX_LINKS:
        linked = {each if os.path.isdir(each) else os.path.dirname(each) for each in linked}
    usual = ("~", *_TEMPORARY, *filter(None, map(environ.get, _FOLDER_VARIABLES)))
    folders = filter(os.path.isdir, map(resolved, usual))
    private = {*projects, *linked, *folders, *own.private} - {"/"}
    return WriteAccess(
        tuple(sorted({*chosen, *_DEVICES, *own.writable})),
        tuple(sorted(p for p in private if not any(inside(p, each) for each in chosen))),
    )


def _made(path: str, is_folder: bool) -> str:
    """Only what exists can be let through."""
    if not os.path.exists(path):
        is_file = bool(Path(path).suffix) and not is_folder
        os.makedirs(os.path.dirname(path) if is_file else path, exist_ok=True)
        if is_file:
            Path(path).touch()
    return path


def _link_targets(root: Path) -> Iterator[str]:
    waiting, seen = deque([str(root)]), 0
    while waiting and seen < _MAX_ENTRIES:
        with suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in islice(entries, _MAX_FOLDER_ENTRIES):
                seen += 1
                if entry.is_symlink():
                    yield from filter(os.path.exists, [os.path.realpath(entry)])
                elif entry.is_dir() and entry.name != ".git" and not is_environment(entry.path):
                    waiting.append(entry.path)

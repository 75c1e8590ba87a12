"""The baselines folder: one file for each target and workload."""

from __future__ import annotations

import hashlib
import re
import shlex
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

from torchgate.formats import baseline as baseline_format
from torchgate.formats import conflicts, files, yaml_text
from torchgate.model.baseline import Baseline, Key
from torchgate.model.errors import FileError, InputError, TorchgateError

Conflicts = dict[Key, InputError]
_MAX_STEM = 120
_RESERVED = re.compile(r"\.|(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def file_name(workload: str) -> str:
    """Percent-encode what a path or another system's disk would read differently."""
    stem = quote(workload, safe="[]=,+@").replace("~", "%7E")
    if _RESERVED.match(stem):
        stem = f"%{ord(stem[0]):02X}{stem[1:]}"
    if len(stem) > _MAX_STEM:
        stem = f"{stem[:_MAX_STEM]}~{hashlib.sha256(workload.encode()).hexdigest()[:12]}"
    return f"{stem}.yaml"


def refuse_collisions(keys: Iterable[Key]) -> None:
    seen: dict[tuple[str, str], Key] = {}
    for target, name in keys:
        first = seen.setdefault((target.lower(), file_name(name).lower()), (target, name))
        if first != (target, name):
            raise InputError(
                f"{first[1]!r} ({first[0]}) and {name!r} ({target}) would share a baseline file on "
                "a case-insensitive disk. Rename one, or remove the old file with update --prune."
            )


def decode(path: Path, data: bytes) -> Baseline:
    baseline = baseline_format.decode(path, data, path.parent.name, unquote(path.stem))
    if file_name(baseline.workload) != path.name:
        expected = file_name(baseline.workload)
        raise FileError(path, f"workload: {baseline.workload!r} belongs in the file {expected}")
    return baseline


def _read(path: Path, conflicted: Conflicts | None) -> Baseline:
    data = files.read(path, yaml_text.MAX_BYTES)
    try:
        return decode(path, data)
    except FileError as error:
        if conflicted is None or not (saved := conflicts.salvage(data, partial(decode, path))):
            raise
        command = f"torchgate update -k {shlex.quote(saved.workload)}"
        conflicted[saved.key] = InputError(f"{error}, or regenerate it: {command}")
        return saved


def refuse_conflicts(conflicted: Conflicts, keys: Iterable[Key]) -> None:
    for key in sorted(conflicted.keys() & set(keys)):
        raise conflicted[key]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, key: Key) -> Path:
        return self.folder / key[0] / file_name(key[1])

    def read(
        self, targets: Collection[str] | None = None, conflicted: Conflicts | None = None
    ) -> dict[Key, Baseline]:
        """Given `conflicted`, a file with a merge conflict is salvaged and entered there."""
        baselines = (
            _read(path, conflicted)
            for path in sorted(self.folder.glob("*/*.yaml"))
            if not path.name.startswith(".") and (targets is None or path.parent.name in targets)
        )
        return {baseline.key: baseline for baseline in baselines}

    def names(self) -> set[str]:
        """The workloads of every target, as far as the files' names tell."""
        return {unquote(path.stem) for path in self.folder.glob("*/*.yaml")}

    def get(self, key: Key, conflicted: Conflicts | None = None) -> Baseline | None:
        path = self.path(key)
        return _read(path, conflicted) if path.exists() else None

    def write(self, baseline: Baseline) -> None:
        path = self._inside(baseline.key)
        # Only a link to a baseline is followed, and reading has shown it to be one.
        linked = path.is_symlink() and self.get(baseline.key, {})
        files.write(path.resolve() if linked else path, baseline_format.encode(baseline))

    def remove(self, key: Key) -> None:
        try:
            self._inside(key).unlink(missing_ok=True)
        except OSError as error:
            raise TorchgateError(
                f"{self.path(key)}: cannot be removed: {error.strerror}"
            ) from error

    def _inside(self, key: Key) -> Path:
        path = self.path(key)
        if path.parent.resolve().parent != self.folder.resolve():
            raise FileError(path, f"leads outside {self.folder}")
        return path

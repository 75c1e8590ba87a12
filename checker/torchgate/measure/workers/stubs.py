"""Finds a checkout's stubs, and keeps the files that are made of them in the cache."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from torchgate import stubs
from torchgate.measure.workers.process import Worker, WorkerError
from torchgate.model.messages import ExpandStub
from torchgate.model.snapshot import Failure, Location
from torchgate.sandbox.access import expanded

# Under `stubs/`, these stand for the home folder and for the root of all files.
HOME, ROOT = "HOME", "ROOT"
SECONDS = 1800
_lock = threading.Lock()


def file_for(root: Path, path: Path, environ: Mapping[str, str]) -> Path:
    """Where a copy of an absolute path lies under `stubs/`. Its stub has a suffix more."""
    home = Path(expanded("~", environ))
    if path.is_relative_to(root):
        return Path(stubs.FOLDER, path.relative_to(root))
    if path.is_relative_to(home):
        return Path(stubs.FOLDER, HOME, path.relative_to(home))
    return Path(stubs.FOLDER, ROOT, path.relative_to("/"))


def found(root: Path, environ: Mapping[str, str]) -> dict[Path, Path]:
    """Each real path, with its stub or its copy. Type stubs often have this folder's name too."""
    top, places = root / stubs.FOLDER, {HOME: expanded("~", environ), ROOT: "/"}
    files = sorted(each for each in top.rglob("*") if each.is_file())
    if not any(
        each.suffix == stubs.SUFFIX or each.relative_to(top).parts[0] in places for each in files
    ):
        return {}
    real, own_files = {}, (top / "README.md", top / ".gitignore")
    for file in (e for e in files if e.suffix != ".pyi" and e not in own_files):
        first, *rest = file.relative_to(top).parts
        own = Path(places[first], *rest) if first in places and rest else Path(root, first, *rest)
        real[own.with_name(own.name.removesuffix(stubs.SUFFIX))] = file
    return real


def made_up(
    files: Mapping[Path, Path], cache: Path, start: Callable[[], Worker]
) -> Iterator[tuple[str, str]]:
    """Each outermost real path, with the file or the folder that takes its place."""
    for path in files:
        if not files.keys() & path.parents:
            with _lock:
                yield str(path), str(_expanded(path, files, cache, start))


def _expanded(
    path: Path, files: Mapping[Path, Path], cache: Path, start: Callable[[], Worker]
) -> Path:
    parts = {each: own for each, own in files.items() if each.is_relative_to(path)}
    for stub in [each for each in parts.items() if each[1].suffix == stubs.SUFFIX]:
        named = (stub[0] / name for name in _real_files(stub[1]))
        parts |= {each: each for each in named if each not in parts and each.is_file()}
    sources = [*parts.values(), *sorted(Path(stubs.__file__).parent.glob("*.py"))]
    names = repr([path.name, *(each.relative_to(path) for each in parts)]).encode(errors="replace")
    key = hashlib.sha256(b"\0".join([names, *(each.read_bytes() for each in sources)]))
    if not (folder := cache / key.hexdigest()[:20]).exists():
        with tempfile.TemporaryDirectory(dir=cache) as work, start() as worker:
            for real, source in parts.items():
                target = Path(work, "new", real.relative_to(path.parent))
                target.parent.mkdir(parents=True, exist_ok=True)
                if source.suffix != stubs.SUFFIX:
                    target.unlink(missing_ok=True)
                    shutil.copyfile(source, target)
                elif problem := worker.call(ExpandStub(str(source), str(target)), SECONDS):
                    raise _unusable(source, problem)
            with suppress(OSError):  # Another run has made it meanwhile.
                os.rename(Path(work, "new"), folder)
    return folder / path.name


def _real_files(stub: Path) -> Sequence[str]:
    try:
        stored = json.loads(stub.read_text("utf-8-sig"))
        if stored["version"] > stubs.VERSION:
            raise _unusable(stub, "a later release of torchgate wrote it")
        return [
            each["name"]
            for each in stored["files"]
            if "like" not in each and ".." not in each["name"].split("/")
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise _unusable(stub, f"it is damaged ({error}). Run `torchgate stub` again") from None


def _unusable(stub: Path, problem: str) -> WorkerError:
    name = str(Path(*stub.parts[len(stub.parts) - 1 - stub.parts[::-1].index(stubs.FOLDER) :]))
    return WorkerError(Failure(f"{name} cannot be used: {problem}", locations=(Location(name, 1),)))

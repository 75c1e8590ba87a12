"""Builds a native library or a program on first use, and keeps it for later runs.

The folders of torchgate's cache:

- `downloads/`: Files from the Hub and tiktoken, and `torch.hub`'s weights. Those in your own caches
  are linked, and not fetched again. Also the sparse files that stand for weights and data.
- `inductor/`, `triton/`, `programs/`: A virtual GPU's compiled graphs and kernels, and a virtual
  TPU's programs, up to 1 GiB each. A compile counts even if its code is here, and an autotuner
  always searches.
- `bases/`: The traces of earlier commits, up to 256 MiB.
- `cuda-*/`, `xla-*/`: The virtual chips' libraries.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_INSTALL = "Install one, as with `apt-get install g++`, or name it in {}."
_COMPILERS = {"CC": ("C", "gcc", "cc", "clang"), "CXX": ("C++", "g++", "c++", "clang++")}
_CHECKSUMS = "sha256"
# Finds packages without importing them, which would take seconds.
_FIND = """
import importlib.util, json, sys
specs = {name: importlib.util.find_spec(name) for name in sys.argv[1:]}
print(json.dumps({n: list(s and s.submodule_search_locations or ()) for n, s in specs.items()}))
"""
# Another check may still read what was used so many seconds ago.
_IN_USE = 6 * 3600


class BuildError(Exception):
    def __init__(self, problem: str, advice: str, output: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.advice = advice
        self.output = output


def cache_folder(environ: Mapping[str, str]) -> Path:
    home = environ.get("XDG_CACHE_HOME") or Path(environ.get("HOME") or Path.home(), ".cache")
    return Path(home, "torchgate").absolute()


def cached(
    name: str, inputs: Iterable[bytes], build: Callable[[Path], None], places: Sequence[Path]
) -> Path:
    """The folder that `build` fills for these inputs, in the first place that has or takes it.

    A folder gets its name only when it is whole. One that was damaged later is built again.
    """
    key = hashlib.sha256(b"\0".join(inputs)).hexdigest()[:20]
    for place in places:
        if _is_whole(folder := place / f"{name}-{key}"):
            with suppress(OSError):
                os.utime(folder)
            return folder
        with suppress(OSError):
            place.mkdir(parents=True, exist_ok=True)
            with open(f"{folder}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not _is_whole(folder):
                    _replace(folder, build)
            return folder
    raise BuildError(
        f"it could not write to {places[0]}",
        "Set XDG_CACHE_HOME to a folder that can be written.",
    )


def prune(place: Path, most_bytes: int = 1 << 30) -> None:
    """Delete the folders that were used longest ago, until the rest are within a size."""
    with suppress(OSError):
        used = {each: each.stat().st_mtime for each in place.iterdir() if each.is_dir()}
        for folder in sorted(used, key=lambda each: -used[each]):
            most_bytes -= sum(each.stat().st_size for each in folder.iterdir())
            if most_bytes < 0 and used[folder] < time.time() - _IN_USE:
                shutil.rmtree(folder)
                Path(f"{folder}.lock").unlink(missing_ok=True)


def _replace(folder: Path, build: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".building-") as work:
        (new := Path(work, "new")).mkdir()
        build(new)
        (new / _CHECKSUMS).write_text(_checksums(new))
        with suppress(FileNotFoundError):
            folder.rename(Path(work, "old"))
        new.rename(folder)


def _checksums(folder: Path) -> str:
    files = sorted(each for each in folder.iterdir() if each.name != _CHECKSUMS)
    return "".join(f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}\n" for f in files)


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUMS).read_bytes() == _checksums(folder).encode()
    except OSError:
        return False


def packages(
    python: Sequence[str], environ: Mapping[str, str], root: Path, names: Sequence[str], advice: str
) -> dict[str, list[str]]:
    """The folders of each package in that Python. One that it lacks has none."""
    command = [*python, "-c", _FIND, *names]
    done = subprocess.run(command, env=environ, cwd=root, capture_output=True)
    if done.returncode:
        output = done.stderr.decode(errors="replace")[-2000:]
        raise BuildError(f"{python[0]} could not be asked where {names[0]} is", advice, output)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def compiler(variable: str, environ: Mapping[str, str]) -> list[str]:
    """The command that CC or CXX names, or else a usual one."""
    language, *usual = _COMPILERS[variable]
    chosen = shlex.split(environ.get(variable, ""))
    for command in [chosen] if chosen else [[each] for each in usual]:
        if found := shutil.which(command[0], path=environ.get("PATH")):
            return [found, *command[1:]]
    missing = f"{variable} names {chosen[0]}, which" if chosen else "one"
    raise BuildError(
        f"it is built with a {language} compiler, and {missing} was not found",
        _INSTALL.format(variable),
    )


def run(command: Sequence[object], environ: Mapping[str, str], folder: Path) -> str:
    words = [os.fspath(each) if isinstance(each, Path) else str(each) for each in command]
    advice = "It needs gcc 11 or later, or a clang as recent, with binutils."
    try:
        done = subprocess.run(
            words, env=environ, cwd=folder, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise BuildError(f"{words[0]} could not be run: {error.strerror}", advice) from None
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        output = "\n".join(errors[:10]) or done.stderr[-2000:]
        raise BuildError(f"{Path(words[0]).name} failed to build its library", advice, output)
    return done.stdout

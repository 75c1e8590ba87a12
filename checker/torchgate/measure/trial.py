"""Runs a script for `init`, here and in a clean clone, and finds the data that git lacks."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torchgate
from torchgate.measure import suite
from torchgate.measure.options import Options
from torchgate.measure.run import open_launcher
from torchgate.measure.workers import passes
from torchgate.measure.workers.progress import Progress
from torchgate.measure.workers.reads import Reads
from torchgate.model.snapshot import Result
from torchgate.stubs import FOLDER, images, tables

# A runner has these too, or has no need of them.
_USUAL = re.compile(
    r"PATH|HOME|USER|LANG|LC_\w+|TMPDIR|XDG_\w+|LD_LIBRARY_PATH|CC|CXX|PJRT_DEVICE|TPU_\w+|CUDA_HOME"
    r"|VIRTUAL_ENV|CONDA_PREFIX|PYENV_\w+|HF_\w+|\w*(PROXY|proxy|CERT|CA_BUNDLE)\w*|PWD|SHELL|TERM"
)
_SYSTEM = re.compile(
    r"/(usr|etc|lib\w*|s?bin|var/lib|snap)/|.*/((site|dist)-packages|lib/python[\d.]+|\.git)/"
    # OpenSSL's settings and certificates lie wherever its build put them.
    r"|.*/(open)?ssl/"
    # torch makes a module in a temporary folder as it is imported.
    r"|.*/tmp\w{8}/\w+\.py$"
)
_CODE = (".py", ".pyc", ".so")


@dataclass(frozen=True)
class Trial:
    result: Result
    # The real files that it opened, apart from those of the system, of packages and of caches.
    files: tuple[Path, ...]
    # The folders that it listed.
    folders: frozenset[Path]


def run(options: Options, progress: Progress, environ: Mapping[str, str] = os.environ) -> Trial:
    with open_launcher(options, environ) as (launcher, scratch):
        launcher.sandboxes.say = progress.say
        found = suite.discover(launcher, options, progress)
        if found.broken:
            return Trial(found.broken[0], (), frozenset())
        ((target, name), workload), reads = next(iter(found.workloads.items())), Reads(scratch)
        with progress.doing(name) as now:
            listener = passes.Listener(doing=now, reads=reads)
            result = passes.measure(launcher, workload, target, options, scratch, listener)
        home = Path(environ.get("HOME", "/"))
        hidden = launcher.sandboxes.own, Path(options.python).parents[1], *launcher.stubs()
        hidden += home / ".config", home / ".local", home / ".cache/huggingface"
        hidden += Path(torchgate.__file__).parent, Path(options.python).resolve().parents[1]
    opened = (Path(path) for path, is_open in reads.stamps if is_open and not _SYSTEM.match(path))
    own = [
        e
        for e in opened
        if not any(
            e.is_relative_to(each) for each in hidden if not options.root.is_relative_to(each)
        )
    ]
    files = (e for e in own if e.is_file() and not (e.parent == home and e.name.startswith(".")))
    return Trial(result, tuple(files), frozenset(filter(Path.is_dir, own)))


def in_clean_clone(options: Options, tracked: set[Path], top: Path, progress: Progress) -> Trial:
    """It has the tracked files and the stubs, and only the variables that any runner has."""
    with tempfile.TemporaryDirectory(prefix="torchgate-clone-") as folder:
        clone = Path(folder, top.name).resolve()
        for file in {*tracked, *(options.root / FOLDER).rglob("*")}:
            (copy := clone / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink() or file.is_file():
                shutil.copy2(file, copy, follow_symlinks=False)
            elif file.is_dir() and file in tracked:  # A submodule.
                shutil.copytree(file, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        (root := clone / options.root.relative_to(top)).mkdir(parents=True, exist_ok=True)
        subprocess.run(["git", "init", "--quiet", clone], check=False, capture_output=True)
        environ = {name: os.environ[name] for name in os.environ if name not in left_out()}
        found = run(replace(options, root=root), progress, environ)
    return replace(found, files=tuple(e for e in found.files if not e.is_relative_to(clone)))


def left_out() -> set[str]:
    return {name for name in os.environ if not _USUAL.fullmatch(name)}


def untracked_data(trial: Trial, tracked: set[Path], root: Path) -> Iterator[Path]:
    """A folder that the job lists is taken whole, as is that of its images or of their table."""
    files = [e for e in trial.files if e not in tracked and e.suffix not in _CODE]
    files = [each for each in files if not tracked.intersection(each.parents)]
    stems = {each.stem for each in files if each.suffix.lower() in images.SUFFIXES}
    samples = [each.parent for each in files if each.stem in stems]
    wholes = {*trial.folders, *([Path(os.path.commonpath(samples))] if samples else ())}
    above = {folder for each in samples for folder in (each, *each.parents)}
    wholes |= {each.parent for each in files if each.parent in above and _names_images(each)}
    holds_code = {folder for each in tracked if each.suffix == ".py" for folder in each.parents}
    wholes -= {*holds_code, root, *root.parents, Path.home(), Path(tempfile.gettempdir())}
    outermost = (next((e for e in reversed(file.parents) if e in wholes), file) for file in files)
    return iter(dict.fromkeys(outermost))


def _names_images(file: Path) -> bool:
    if file.suffix not in tables.SUFFIXES:
        return False
    with file.open("rb") as table:
        start = table.read(1 << 16).lower()
    return any(suffix.encode() in start for suffix in images.SUFFIXES)

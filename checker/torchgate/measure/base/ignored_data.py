"""Gives another commit's worktree the data that git ignores in the user's checkout.

Code and build products stay out, since the base must not run any of the head's.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from torchgate.measure.repo.git import Repository
from torchgate.sandbox.access import is_environment
from torchgate.sandbox.link_tree import MAX_BYTES, MAX_FILE_BYTES

_CODE = re.compile(
    r".*\.(py[cdiowx]?|pxd|ipynb|sh|so(\.\d+)*|[oa]|dylib|dll|whl|egg|egg-link|pt2"
    r"|c|cc|cpp|cxx|h|hpp|cu|cuh|cubin|fatbin|ptx|rs|ninja|cmake)",
    re.DOTALL,
)
_BUILT = re.compile(
    r"_?build([-_.].*)?|dist|bazel-.*|__pycache__|node_modules|site-packages|.*\.(egg|dist)-info"
    r"|\.git|\.eggs|\.tox|\.nox|torchinductor.*|torch_compile_debug|torch_extensions|\.triton",
    re.DOTALL,
)
# Files with which build tools mark their output folders.
_MARKERS = ("CMakeCache.txt", "build.ninja", ".rustc_info.json")


def link_into_base(repository: Repository, worktree: Path) -> bool:
    """Small files are copied. Returns whether anything is a link. What the worktree has stays.

    No folder becomes a link, since `rglob` and `os.walk` would not enter it.
    """
    copied, has_links = 0, False
    # A folder that the base has as a link would lead back into the user's files.
    is_inside = cache(lambda folder: folder.resolve().is_relative_to(worktree))
    for source in _data(repository, worktree):
        target = worktree / source.relative_to(repository.top)
        if os.path.lexists(target) or not is_inside(target.parent):
            continue
        with suppress(OSError):  # It is unreadable, or the base has a file where its folder was.
            size = max(source.stat().st_size, 16 << 10)
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir() and not source.is_symlink():
                target.mkdir()
            elif source.is_file() and size <= min(MAX_FILE_BYTES, MAX_BYTES - copied):
                shutil.copy2(source, target)
                copied += size
            else:
                target.symlink_to(source)
                has_links = True
    return has_links


def digest(repository: Repository) -> str:
    """Of the files' names and sizes, and of the content of the first small ones."""
    found, room = hashlib.sha256(), MAX_BYTES
    for path in _data(repository):
        with suppress(OSError):
            size = path.stat().st_size if path.is_file() else -1
            found.update(os.fsencode(f"{path.relative_to(repository.top)} {size}\0"))
            if 0 < size <= min(MAX_FILE_BYTES, room):
                found.update(path.read_bytes())
                room -= max(size, 16 << 10)
    return found.hexdigest()


def take_back(repository: Repository, worktree: Repository) -> None:
    """Remove the links, before a set-up command that could write through them."""
    for folder, folders, names in os.walk(worktree.top):
        for link in filter(os.path.islink, (Path(folder, name) for name in (*folders, *names))):
            if link.readlink() == repository.top / link.relative_to(worktree.top):
                link.unlink()


def _data(repository: Repository, without: Path | None = None) -> Iterator[Path]:
    """Each folder comes before what it holds. The user's own links are not followed."""
    names = (Path(each) for each in reversed(repository.ignored()))
    top = repository.top
    waiting = [top / each for each in names if not any(map(_BUILT.fullmatch, each.parts[:-1]))]
    while waiting:
        path = waiting.pop()
        if _is_data(path, top) and not (without and without.is_relative_to(path)):
            yield path
            if path.is_dir() and not path.is_symlink():
                with suppress(OSError):
                    waiting += sorted(path.iterdir(), reverse=True)


def _is_data(path: Path, top: Path) -> bool:
    if not path.is_dir():
        return not (_CODE.fullmatch(path.name) or _is_program(path))
    if _BUILT.fullmatch(path.name) or is_environment(str(path)):
        return False
    if path.is_symlink() and path.resolve().is_relative_to(top):
        return not any(
            any(map(_CODE.fullmatch, names)) or any(map(_BUILT.fullmatch, folders))
            for _, folders, names in os.walk(path)
        )
    return not any(os.path.exists(path / marker) for marker in _MARKERS)


def _is_program(path: Path) -> bool:
    """Data from some disks is marked executable too, so the first bytes decide."""
    with suppress(OSError):
        if path.is_file() and os.access(path, os.X_OK):
            with path.open("rb") as file:
                return file.read(4).startswith((b"\x7fELF", b"#!"))
    return False

"""Gives another commit's worktree the data that git ignores in the user's checkout.

Code and build products stay out, since the base must not run any of the head's.
"""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from torchgate.measure.repo.git import Repository
from torchgate.sandbox.access import is_environment
from torchgate.sandbox.link_tree import MAX_BYTES, MAX_FILE_BYTES, MAX_FOLDER_ENTRIES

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
    """Small files are copied. Returns whether anything is a link. What the worktree has stays."""
    lender = _Lender(repository.top)
    for name in repository.ignored():
        if not any(map(_BUILT.fullmatch, Path(name).parts[:-1])):
            lender.add(repository.top / name, worktree / name, worktree)
    return lender.has_links


def take_back(repository: Repository, worktree: Repository) -> None:
    """Remove the links, before a set-up command that could write through them."""
    for folder, folders, names in os.walk(worktree.top):
        for link in filter(os.path.islink, (Path(folder, name) for name in (*folders, *names))):
            if link.readlink() == repository.top / link.relative_to(worktree.top):
                link.unlink()


class _Lender:
    def __init__(self, top: Path) -> None:
        self.top = top
        self.copied = 0
        self.has_links = False

    def add(self, source: Path, target: Path, worktree: Path) -> None:
        if not self._is_data(source) or worktree.is_relative_to(source):
            return
        # A folder that the base has as a link would lead back into the user's files.
        if not target.parent.resolve().is_relative_to(worktree):
            return
        with suppress(OSError):  # It is unreadable, or the base has a file where its folder was.
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir() and not source.is_symlink():
                names = os.listdir(source)
                if (
                    target.exists()
                    or len(names) <= MAX_FOLDER_ENTRIES
                    or not self._is_all_data(source)
                ):
                    target.mkdir(exist_ok=True)
                    for name in names:
                        self.add(source / name, target / name, worktree)
                    return
            if not os.path.lexists(target):
                self._copy_or_link(source, target)

    def _copy_or_link(self, source: Path, target: Path) -> None:
        size = max(source.stat().st_size, 16 << 10)
        if source.is_file() and size <= min(MAX_FILE_BYTES, MAX_BYTES - self.copied):
            shutil.copy2(source, target)
            self.copied += size
        else:
            target.symlink_to(source)
            self.has_links = True

    def _is_data(self, path: Path) -> bool:
        if not path.is_dir():
            return not (_CODE.fullmatch(path.name) or _is_program(path))
        if _BUILT.fullmatch(path.name) or is_environment(str(path)):
            return False
        if path.is_symlink() and path.resolve().is_relative_to(self.top):
            return self._is_all_data(path)
        return not any(os.path.exists(path / marker) for marker in _MARKERS)

    def _is_all_data(self, folder: Path) -> bool:
        return not any(
            any(map(_CODE.fullmatch, names)) or any(map(_BUILT.fullmatch, folders))
            for _, folders, names in os.walk(folder)
        )


def _is_program(path: Path) -> bool:
    """Data from some disks is marked executable too, so the first bytes decide."""
    with suppress(OSError):
        if path.is_file() and os.access(path, os.X_OK):
            with path.open("rb") as file:
                return file.read(4).startswith((b"\x7fELF", b"#!"))
    return False

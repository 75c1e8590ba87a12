"""A private tree of copies and links. A link is replaced by a copy just before it is written to."""

from __future__ import annotations

import errno
import os
import shutil
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from torchgate.measure.repo.project_files import is_environment
from torchgate.measure.workers.files.supervisor import Access
from torchgate.model.write_access import inside

# What is copied before the script starts. Python files are copied whatever their size.
MAX_FILE_BYTES = 1 << 20
MAX_BYTES = 64 << 20
MAX_ENTRIES = 4000
MAX_FOLDER_ENTRIES = 1000
_MAX_LINKS_FOLLOWED = 40


class LinkTree:
    """`may_write` says which real paths outside `folder` the worker may change."""

    def __init__(self, folder: str, may_write: Callable[[str], bool], refused: list[str]) -> None:
        self.folder = folder
        self.may_write = may_write
        self.refused = refused
        # The project's files and folders that `mirror` linked instead of copying.
        self.linked: list[str] = []

    def mirror(self, top: str) -> str:
        """Copy a checkout to its own path under `folder`, so that `../data` is still found."""
        self._link_entries("/", self.folder)
        for ancestor in reversed((Path(top), *Path(top).parents[:-1])):
            self._copy(f"{self.folder}{ancestor}", str(ancestor))
        waiting, entries, copied = deque([top]), 0, 0
        while waiting:
            for entry in sorted(os.scandir(waiting.popleft()), key=lambda each: each.name):
                link, entries = self.folder + entry.path, entries + 1
                if self.may_write(entry.path) or not (entry.is_file() or entry.is_dir()):
                    continue
                if entry.is_symlink():
                    self._keep_link(link, os.path.realpath(entry), top)
                elif (
                    entry.name in (".git", "__pycache__")
                    or is_environment(entry.path)
                    or not os.access(entry, os.R_OK)
                ):
                    continue
                elif entry.is_dir() and entries < MAX_ENTRIES and _is_small(entry.path):
                    self._copy(link, entry.path)
                    waiting.append(entry.path)
                elif entry.is_file() and (
                    entry.name.endswith(".py")
                    or entry.stat().st_size <= min(MAX_FILE_BYTES, MAX_BYTES - copied)
                ):
                    self._copy(link, entry.path)
                    copied += entry.stat().st_size
                else:
                    self.linked.append(entry.path)
        return self.folder + top

    def copy_linked(self, pid: int, accesses: Sequence[Access]) -> None:
        for access in accesses:
            if access.writes:
                self._resolve(access)

    def copy_linked_or_refuse(self, pid: int, accesses: Sequence[Access]) -> None:
        for access in filter(lambda each: each.writes, accesses):
            path = self._resolve(access)
            if not (
                inside(path, self.folder) or self.may_write(path) or fails_anyway(access, path)
            ):
                self.refused.append(path)
                raise PermissionError(errno.EACCES, path)

    def _resolve(self, access: Access) -> str:
        """Follow the path as the kernel will, and copy each protected thing that it links to."""
        current, parts, followed = "/", deque(filter(None, access.path.split("/"))), 0
        while parts and current not in ("/dev", "/proc"):  # Their links differ in each process.
            path = os.path.normpath(os.path.join(current, parts.popleft()))
            if not (os.path.islink(path) and (parts or access.follows_link)):
                current = path
                continue
            if (followed := followed + 1) > _MAX_LINKS_FOLLOWED:
                raise OSError(errno.ELOOP, path)
            written, target = os.readlink(path), os.path.realpath(path)
            leaves = not inside(os.path.normpath(os.path.join(current, written)), self.folder)
            if inside(path, self.folder) and leaves and not self.may_write(target):
                self._copy(path, target, empty=not parts and bool(access.flags & os.O_TRUNC))
                current = path
            else:
                current = "/" if written.startswith("/") else current
                parts.extendleft(reversed(list(filter(None, written.split("/")))))
        return current

    def _keep_link(self, link: str, target: str, top: str) -> None:
        """One of the user's own links. If it stays in the project, it stays in the copy."""
        if inside(target, top):
            os.unlink(link)
            os.symlink(self.folder + target, link)
        elif not self.may_write(target):
            self.linked.append(target)

    def _copy(self, link: str, source: str, empty: bool = False) -> None:
        """Replace a link by a copy of a file, or by a folder of links."""
        with suppress(FileNotFoundError):  # A folder above it could not be listed.
            os.unlink(link)
        if os.path.isdir(source):
            os.mkdir(link)
            self._link_entries(source, link)
            if os.path.isfile(head := os.path.join(source, "HEAD")):  # git refuses a link here.
                self._copy(os.path.join(link, "HEAD"), head)
        elif os.path.isfile(source) and empty:
            Path(link).touch(os.stat(source).st_mode)
        elif os.path.isfile(source):
            shutil.copy2(source, link)
        elif os.path.exists(source):
            os.symlink(source, link)  # A pipe or a socket holds no data to protect.

    def _link_entries(self, source: str, folder: str) -> None:
        with suppress(PermissionError):
            for name in os.listdir(source):
                os.symlink(os.path.join(source, name), os.path.join(folder, name))


def fails_anyway(access: Access, path: str) -> bool:
    """Whether the kernel's own error is the right one, as for `mkdir` of a folder that exists."""
    if os.path.lexists(path):
        return access.creates
    needs_it = access.action in ("remove", "modify")
    return needs_it or not os.path.isdir(os.path.dirname(path))


def _is_small(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return next(islice(entries, MAX_FOLDER_ENTRIES, None), None) is None

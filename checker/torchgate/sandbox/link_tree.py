"""A private tree of copies and links. A link is replaced by a copy just before it is written to.

The tree stands for the whole file system, and the workload runs in its copy of the project. A call
that names any other path which the workload has changed, or is changing, is made on the tree.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from torchgate.model.paths import inside
from torchgate.sandbox.access import is_environment
from torchgate.sandbox.calls import Access, Call
from torchgate.sandbox.refusals import Refusals

# What is copied before the workload starts. Python files are copied whatever their size.
MAX_FILE_BYTES = 1 << 20
MAX_BYTES = 64 << 20
MAX_ENTRIES = 4000
MAX_FOLDER_ENTRIES = 1000
_MAX_LINKS_FOLLOWED = 40
# A link that stands for an original begins with this, which tells it from the user's own links.
_MARK = "/./"


class LinkTree:
    """`may_write` says which real paths the worker may change."""

    def __init__(self, folder: str, may_write: Callable[[str], bool], refusals: Refusals) -> None:
        self.folder = folder
        self.may_write = may_write
        self.refusals = refusals
        _copy(folder, "/")

    def stand_in(self, real: str) -> str:
        """The tree's folder for a real one."""
        return self._follow(real, Access("modify", real, follows_link=True))

    def mirror(self, top: str) -> str:
        """Copy a checkout to its own path in the tree, so that `../data` is still found."""
        self.stand_in(top)
        waiting, entries, copied = deque([top]), 0, 0
        while waiting:
            for entry in sorted(os.scandir(waiting.popleft()), key=lambda each: each.name):
                link, entries = self.folder + entry.path, entries + 1
                if (
                    self.may_write(entry.path)
                    or entry.name in (".git", "__pycache__")
                    or is_environment(entry.path)
                    or not os.access(entry, os.R_OK)
                ):
                    continue
                if entry.is_symlink():
                    self._replace(link, entry.path)
                elif entry.is_dir() and entries < MAX_ENTRIES and _is_small(entry.path):
                    _copy(link, entry.path)
                    waiting.append(entry.path)
                elif entry.is_file() and (
                    entry.name.endswith(".py")
                    or entry.stat().st_size <= min(MAX_FILE_BYTES, MAX_BYTES - copied)
                ):
                    _copy(link, entry.path)
                    copied += entry.stat().st_size
        return self.folder + top

    def substitute(self, real: str, other: str) -> None:
        """Have `other` stand for the original of a path, which need not exist."""
        os.makedirs(folder := self.stand_in(os.path.dirname(real)), exist_ok=True)
        link = Path(folder, os.path.basename(real))
        assert inside(folder, self.folder)
        shutil.rmtree(link) if link.is_dir() and not link.is_symlink() else link.unlink(
            missing_ok=True
        )
        os.symlink(_MARK + other[1:], link)

    def review(self, call: Call) -> int | None:
        if not (accesses := call.accesses):
            listed = call.folder_listed()
            return call.list_without_link_types() if inside(listed, self.folder) else None
        first = accesses[0]
        if first.by_descriptor:  # If it was opened on an original, the change is dropped.
            return None if not first.path.startswith("/") or self.may_write(first.path) else 0
        paths, differs = zip(*map(self._locate, accesses), strict=True)
        if len(paths) < len(call.syscall.operands):
            return None
        is_real = not inside(paths[-1], self.folder) and self.may_write(paths[-1])
        if is_real and call.syscall.name.startswith("symlink"):
            os.symlink(call.text(0).removeprefix(self.folder), paths[0])
            return 0
        if is_real and accesses[-1].action == "rename" and inside(paths[0], self.folder):
            self._make_real(paths[0])
        if not any(differs):
            return None
        # Opening a pipe would block the supervisor.
        if call.syscall.can_delegate and not (first.action == "open" and Path(paths[0]).is_fifo()):
            return call.delegate(paths)
        if first.writes or (os.path.exists(paths[0]) and not os.path.exists(first.path)):
            raise self.refusals.of_write(first.path, call.thread)
        return None

    def _locate(self, access: Access) -> tuple[str, bool]:
        """The path that the access must reach, and whether the kernel would reach another."""
        path, is_own = access.path, inside(access.path, self.folder)
        if not access.writes:
            if not is_own and self.may_write(os.path.normpath(path)):
                return path, False
            found = self._follow(path, access)
            if is_own and access.follows_link:
                return found, os.path.realpath(found) != os.path.realpath(path)
            return found, found != path.rstrip("/")
        if not is_own and self.may_write(os.path.normpath(path)):
            path = access.real_path()
            if self.may_write(path) and not inside(path, self.folder):
                return path, False
        if "__pycache__" in path and access.action != "remove" and not inside(path, self.folder):
            raise self.refusals.of_write(path)
        found = self._follow(path, access)
        is_device = found.startswith(("/dev/", "/proc/")) and not inside(found, self.folder)
        return found, not is_device and replace(
            access, path=found
        ).real_path() != access.real_path()

    def _follow(self, path: str, access: Access) -> str:
        """Walk the path through the tree. A write first copies each original on its way."""
        current, parts, followed = self.folder, self._parts(path), 0
        while parts:
            step = os.path.normpath(f"{current}/{parts.popleft()}")
            step = step if inside(step, self.folder) else self.folder
            try:
                target = os.readlink(step)
            except OSError:
                target = ""
            if target.startswith(_MARK):
                original = target[2:]
                whole = "/".join((original, *parts))
                is_harmless = not access.writes or access.fails_anyway(whole)
                if is_harmless or self._is_let_through(whole, access):
                    return whole
                only_moves = access.action in ("remove", "rename") and not os.path.isdir(original)
                empty = not parts and access.action == "open" and bool(access.flags & os.O_TRUNC)
                if (only_moves and not parts) or not self._replace(step, original, empty):
                    return "/".join((step, *parts))
                parts.appendleft(os.path.basename(step))
            elif not (target and (parts or access.follows_link)):
                current = step
            elif (followed := followed + 1) > _MAX_LINKS_FOLLOWED:
                raise OSError(errno.ELOOP, path)
            else:
                parts.extendleft(reversed(self._parts(target)))
                current = self.folder if target.startswith("/") else current
        real = current.removeprefix(self.folder) or "/"
        return real if self._is_let_through(real, access) else current

    def _make_real(self, path: str) -> None:
        """What is moved to a real folder must hold no link to an original or into the tree."""
        if os.path.islink(path) and (target := os.readlink(path)).startswith(_MARK):
            self._replace(path, target[2:])
        if os.path.islink(path) and inside(target := os.readlink(path), self.folder):
            os.unlink(path)
            os.symlink(target.removeprefix(self.folder), path)
        elif os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                self._make_real(os.path.join(path, name))

    def _is_let_through(self, real: str, access: Access) -> bool:
        """A writable folder may hold a link that leads out of it."""
        allowed = self.may_write(os.path.normpath(real))
        return allowed and self.may_write(replace(access, path=real).real_path())

    def _parts(self, path: str) -> deque[str]:
        own = path.removeprefix(self.folder) if inside(path, self.folder) else path
        return deque(filter(None, own.split("/")))

    def _replace(self, link: str, original: str, empty: bool = False) -> bool:
        """One of the user's own links then leads to the tree's copy of its target."""
        if not os.path.islink(original):
            return _copy(link, original, empty)
        target = os.readlink(original)
        os.unlink(link)
        os.symlink(self.folder + target if target.startswith("/") else target, link)
        return True


def copy_linked_data(folder: str, call: Call) -> None:
    """For a checkout that links to the user's data: a write through a link goes to a copy."""
    for access in filter(lambda each: each.writes, call.accesses):
        path = Path(os.path.normpath(access.path))
        for each in map(str, (*reversed(path.parents), *[path] * access.follows_link)):
            if inside(each, folder) and not inside(target := os.path.realpath(each), folder):
                _copy(each, target)


def _copy(link: str, source: str, empty: bool = False) -> bool:
    """Replace a link by a copy of a file, or by a folder of links. A pipe or a device stays."""
    if not (os.path.isdir(source) or os.path.isfile(source)):
        return False
    Path(link).unlink(missing_ok=True)
    if os.path.isdir(source):
        os.mkdir(link)
        with suppress(PermissionError):
            for name in os.listdir(source):
                os.symlink(_MARK + os.path.join(source, name)[1:], os.path.join(link, name))
    elif empty:
        Path(link).touch(os.stat(source).st_mode)
    else:
        shutil.copy2(source, link)
    return True


def _is_small(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return next(islice(entries, MAX_FOLDER_ENTRIES, None), None) is None

"""A private view of the files, from overlays in a mount namespace that ends with its processes."""

from __future__ import annotations

import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from torchgate.model.messages import Mount, MountOverlays
from torchgate.model.paths import inside
from torchgate.sandbox import libc
from torchgate.sandbox.access import SHARED_MEMORY

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_PRIVATE = 0x4000, 0x40000
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 0x1, 0x4
_READ_ONLY = struct.pack("4Q", 1, 0, 0, 0)


def mount(request: MountOverlays) -> list[Mount]:
    """The process must have one thread. After an error it must not run the user's code."""
    options = _unshare(request.required[0])
    # Otherwise the mounts below would spread to the machine's own namespace.
    libc.call("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None)
    cwd, mounts, mounted = os.getcwd(), _complete(request.mounts), []
    with ExitStack() as cleanup:

        def kept(descriptor: int) -> int:
            cleanup.callback(os.close, descriptor)
            return descriptor

        # Each source is opened before any other mount can hide it.
        folder = kept(_clone(request.folder))
        writable = {
            each.path: kept(_clone(each.path)) for each in mounts if each.kind == "writable"
        }
        libc.call("syscall", _MOUNT_SETATTR, _AT_FDCWD, b"/", _AT_RECURSIVE, _READ_ONLY, 32)
        lowers = [kept(os.open(each.path, os.O_PATH)) for each in mounts]
        clones = [writable.get(each.path) or kept(_clone(each.path)) for each in mounts]
        _attach(folder, request.folder)
        os.chdir(request.folder)
        for number, each in enumerate(mounts):
            try:
                if each == Mount(SHARED_MEMORY, "private"):  # Batches must not wait for a disk.
                    os.mkdir(str(number))
                    libc.call("mount", b"tmpfs", str(number).encode(), b"tmpfs", 0, None)
                if each.kind == "private":
                    _overlay(lowers[number], each.path, str(number), options)
                else:
                    _attach(clones[number], each.path)
            except OSError:
                if each.kind != "private" or each.path in request.required:
                    raise
                _attach(clones[number], each.path)
                each = Mount(each.path, "read-only")
            mounted.append(each)
        # A second overlay of each folder lends its large files when a folder is renamed.
        _attach(kept(_clone(".")), request.folder)
        os.chdir(request.folder)
        for number, each in enumerate(mounted):
            if each.kind == "private":
                os.makedirs(f"{number}/spare/files")
                _overlay(lowers[number], f"{number}/spare/files", f"{number}/spare", options)
    for stub in request.stubs:
        _substitute(*stub)
    os.chdir(cwd)
    return mounted


def _substitute(path: str, other: str) -> None:
    """A file becomes a link, since a program could not replace one that is mounted."""
    os.makedirs(os.path.realpath(os.path.dirname(path)), exist_ok=True)
    if os.path.islink(path) or os.path.isfile(path):
        os.unlink(path)
    if os.path.isdir(other):
        os.makedirs(path, exist_ok=True)
        _attach(clone := _clone(other), path)
        os.close(clone)
    else:
        os.symlink(other, path)


def _unshare(project: str) -> str:
    """Returns the overlay's options for the kind of namespace that could be had."""
    try:
        libc.call("unshare", _CLONE_NEWNS)
    except PermissionError:
        user, group, owner = os.geteuid(), os.getegid(), os.stat(project)
        if (owner.st_uid, owner.st_gid) != (user, group):
            raise  # An overlay cannot copy up a file whose owner the namespace does not map.
        libc.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    # Only the machine's own user namespace may set the attributes that a redirect needs.
    is_initial = Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
    return "redirect_dir=on" if is_initial else "userxattr"


def _complete(wanted: tuple[Mount, ...]) -> list[Mount]:
    """Add this Python, and the mounts that an overlay would hide. Outer paths come first."""
    # Through an overlay, the loader would not recognise a library that it has already loaded.
    pythons = (os.path.realpath(each) for each in (sys.prefix, sys.base_prefix))
    mounts = {each.path: each for each in wanted}

    def around(path: str) -> str:
        outer = max((each for each in mounts if inside(path, each)), key=len, default="")
        return mounts[outer].kind if outer else ""

    for each in (*(Mount(path, "read-only") for path in pythons), *_mount_points()):
        if around(each.path) == "private" and os.path.lexists(each.path):
            mounts.setdefault(each.path, each)
    return sorted(mounts.values(), key=lambda each: len(each.path))


def _mount_points() -> Iterator[Mount]:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields, _, source = line.partition(b" - ")
        escaped, options = fields.split()[4:6]
        path = re.sub(rb"\\([0-7]{3})", lambda digits: bytes([int(digits[1], 8)]), escaped)
        copyable = options.startswith(b"rw") and not source.startswith(b"autofs ")
        yield Mount(os.fsdecode(path), "private" if copyable else "read-only")


def _clone(path: str) -> int:
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    return libc.call("syscall", _OPEN_TREE, _AT_FDCWD, os.fsencode(path), flags)


def _attach(clone: int, path: str) -> None:
    target = os.fsencode(path)
    libc.call("syscall", _MOVE_MOUNT, clone, b"", _AT_FDCWD, target, _MOVE_MOUNT_F_EMPTY_PATH)


def _overlay(lower: int, path: str, folder: str, options: str) -> None:
    """`volatile` spares a sync of the whole disk when the namespace ends."""
    for name in ("upper", "work"):
        os.makedirs(f"{folder}/{name}")
    os.chmod(f"{folder}/upper", os.stat(lower).st_mode & 0o7777 | 0o700)
    layers = f"lowerdir=/proc/self/fd/{lower},upperdir={folder}/upper,workdir={folder}/work"
    settings = f"{layers},index=off,volatile,{options}".encode()
    libc.call("mount", b"overlay", os.fsencode(path), b"overlay", 0, settings)

"""The checker's side of the overlays: what to mount, and the renames that they cannot do."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Sequence

from torchgate.measure.workers.files.link_tree import MAX_FILE_BYTES, fails_anyway
from torchgate.measure.workers.files.supervisor import Access
from torchgate.model.messages import Mount
from torchgate.model.write_access import WriteAccess, inside

# These stay read-only. An overlay would hide their sockets, or copy what no script should change.
_SYSTEM = ("bin", "boot", "etc", "lib", "lost+found", "run", "sbin", "snap", "sys", "usr", "var")


def mounts_for(access: WriteAccess) -> tuple[Mount, ...]:
    tops = [
        entry.path
        for entry in os.scandir("/")
        if entry.is_dir(follow_symlinks=False) and entry.name.rstrip("x0123456789") not in _SYSTEM
    ]
    private = {*filter(os.path.exists, access.protected), *tops}
    return (
        *(Mount(path, "private") for path in sorted(private) if not access.allows(path)),
        *(Mount(path, "writable") for path in access.writable if access.allows(path)),
    )


class Overlays:
    def __init__(self, folder: str, mounts: Sequence[Mount], refused: list[str]) -> None:
        self.folder = folder
        self.mounts = mounts
        self.refused = refused

    def before_call(self, pid: int, accesses: Sequence[Access]) -> bool:
        """The kernel refuses writes to what is read-only. This only notes their paths."""
        writes = [a for a in accesses if a.writes and not a.path.startswith(("/dev/", "/proc/"))]
        paths = [_real(each) for each in writes]
        for access, path in zip(writes, paths, strict=True):
            if self._kind(path) == "read-only" and not fails_anyway(access, path):
                self.refused.append(path)
                return False
        if len(writes) != 2 or writes[1].action != "rename" or writes[1].flags:
            return False
        return self._rename(f"/proc/{pid}/root", *paths)

    def _rename(self, view: str, source: str, target: str) -> bool:
        """Mounts cannot rename between them, nor an unprivileged overlay a folder of the user's."""
        try:
            os.rename(view + source, view + target)
        except OSError as error:
            if error.errno != errno.EXDEV or not os.path.lexists(view + source):
                return False
            if os.path.isdir(view + target) and not os.path.islink(view + target):
                if not os.path.isdir(view + source):
                    raise IsADirectoryError(errno.EISDIR, target) from None
                os.rmdir(view + target)
            self._move(view, source, target)
        return True

    def _move(self, view: str, source: str, target: str) -> None:
        old, new = view + source, view + target
        if os.path.isdir(old) and not os.path.islink(old):
            os.mkdir(new)
            for name in os.listdir(old):
                self._move(view, f"{source}/{name}", f"{target}/{name}")
            os.rmdir(old)
            return
        if os.path.lexists(new):
            os.unlink(new)
        number = self._mount_of(source)
        inner = os.path.relpath(source, self.mounts[number].path) if number is not None else ""
        changed = os.path.lexists(f"{self.folder}/{number}/upper/{inner}")
        private = self._kind(source) == self._kind(target) == "private"
        if private and not changed and os.lstat(old).st_size > MAX_FILE_BYTES:
            os.symlink(f"{self.folder}/{number}/spare/files/{inner}", new)
            os.unlink(old)
        else:
            shutil.move(old, new)

    def _mount_of(self, path: str) -> int | None:
        """Mounts are listed from the outermost to the innermost."""
        around = (n for n, each in enumerate(self.mounts) if inside(path, each.path))
        return max(around, default=None)

    def _kind(self, path: str) -> str:
        number = self._mount_of(path)
        return "read-only" if number is None else self.mounts[number].kind


def _real(access: Access) -> str:
    if access.follows_link:
        return os.path.realpath(access.path)
    folder, name = os.path.split(access.path.rstrip("/"))
    return os.path.join(os.path.realpath(folder), name)

"""The checker's side of the overlays: what to mount, and the renames that they cannot do."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Sequence

from torchgate.model.messages import Mount
from torchgate.model.paths import inside
from torchgate.sandbox.access import WriteAccess
from torchgate.sandbox.calls import Call
from torchgate.sandbox.link_tree import MAX_FILE_BYTES
from torchgate.sandbox.refusals import Refusals

# These stay read-only. An overlay would hide their sockets, or copy what no script should change.
_SYSTEM = ("bin", "boot", "etc", "lib", "lost+found", "run", "sbin", "snap", "sys", "usr", "var")


def mounts_for(access: WriteAccess) -> tuple[Mount, ...]:
    tops = [
        entry.path
        for entry in os.scandir("/")
        if entry.is_dir(follow_symlinks=False) and entry.name.rstrip("x0123456789") not in _SYSTEM
    ]
    private = {*filter(os.path.exists, access.private), *tops}
    return (
        *(Mount(path, "private") for path in sorted(private) if not access.allows(path)),
        *(Mount(path, "writable") for path in access.writable if access.allows(path)),
    )


class Overlays:
    def __init__(self, folder: str, mounts: Sequence[Mount], refusals: Refusals) -> None:
        self.folder = folder
        self.mounts = mounts
        self.refusals = refusals

    def review(self, call: Call) -> int | None:
        """The kernel refuses writes to what is read-only. This only notes their paths."""
        writes = [each for each in call.accesses if each.writes and not each.by_descriptor]
        paths = [each.real_path() for each in writes]
        for access, path in zip(writes, paths, strict=True):
            if self._kind(path) == "read-only" and not access.fails_anyway(path):
                self.refusals.of_write(path, call.thread)
                return None
        if len(writes) != 2 or writes[1].action != "rename" or writes[1].flags:
            return None
        return 0 if self._rename(f"/proc/{call.thread}/root", *paths) else None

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
        changed = os.path.lexists(f"{view}{self.folder}/{number}/upper/{inner}")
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

"""Linux's system calls that name a file or a peer: their numbers, and where their arguments are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# By machine: its AUDIT_ARCH value, and the number of the seccomp call.
ARCHITECTURES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
# A ring's requests pass no filter.
IO_URING_SETUP = 425
# An open with any of O_WRONLY, O_RDWR, O_CREAT and O_TRUNC may change a file.
WRITING_FLAGS = 0o1 | 0o2 | 0o100 | 0o1000
AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = 0x100, 0x1000

# "create", "remove" and "rename" never follow a link in the path's last part.
Action = Literal["open", "inspect", "modify", "create", "remove", "rename"]


@dataclass(frozen=True)
class Operand:
    action: Action
    # The positions of the path, and of the descriptor that it is relative to or that stands for it.
    path: int | None
    folder: int | None = None


@dataclass(frozen=True)
class Syscall:
    name: str
    x86_64: int
    aarch64: int | None
    # Empty for a call that names a peer.
    operands: tuple[Operand, ...] = ()
    # The positions of its other pointers, and of its O_ or AT_ flags.
    pointers: tuple[int, ...] = ()
    flags: int | None = None
    follows_link: bool = True
    # Whether another process can make the call on the caller's behalf.
    can_delegate: bool = True


def _path(action: Action, position: int = 0) -> tuple[Operand, ...]:
    return (Operand(action, position),)


def _at(action: Action) -> tuple[Operand, ...]:
    return (Operand(action, 1, 0),)


_DESCRIPTOR = (Operand("modify", None, 0),)
_RENAME_AT = Operand("remove", 1, 0), Operand("rename", 3, 2)
SYSCALLS = (
    Syscall("open", 2, None, _path("open"), flags=1),
    Syscall("openat", 257, 56, _at("open"), flags=2),
    Syscall("openat2", 437, 437, _at("open"), (2,)),
    Syscall("creat", 85, None, _path("open")),
    Syscall("execve", 59, 221, _path("open"), can_delegate=False),
    Syscall("chdir", 80, 49, _path("inspect"), can_delegate=False),
    Syscall("stat", 4, None, _path("inspect"), (1,)),
    Syscall("lstat", 6, None, _path("inspect"), (1,), follows_link=False),
    Syscall("newfstatat", 262, 79, _at("inspect"), (2,), flags=3),
    Syscall("statx", 332, 291, _at("inspect"), (4,), flags=2),
    Syscall("statfs", 137, 43, _path("inspect"), (1,)),
    Syscall("access", 21, None, _path("inspect")),
    Syscall("faccessat", 269, 48, _at("inspect")),
    Syscall("faccessat2", 439, 439, _at("inspect"), flags=3),
    Syscall("readlink", 89, None, _path("inspect"), (1,), follows_link=False),
    Syscall("readlinkat", 267, 78, _at("inspect"), (2,), follows_link=False),
    Syscall("getxattr", 191, 8, _path("inspect"), (1, 2)),
    Syscall("lgetxattr", 192, 9, _path("inspect"), (1, 2), follows_link=False),
    Syscall("listxattr", 194, 11, _path("inspect"), (1,)),
    Syscall("llistxattr", 195, 12, _path("inspect"), (1,), follows_link=False),
    Syscall("truncate", 76, 45, _path("modify")),
    Syscall("chmod", 90, None, _path("modify")),
    Syscall("fchmod", 91, 52, _DESCRIPTOR),
    Syscall("fchmodat", 268, 53, _at("modify")),
    Syscall("fchmodat2", 452, 452, _at("modify"), flags=3),
    Syscall("chown", 92, None, _path("modify")),
    Syscall("fchown", 93, 55, _DESCRIPTOR),
    Syscall("lchown", 94, None, _path("modify"), follows_link=False),
    Syscall("fchownat", 260, 54, _at("modify"), flags=4),
    Syscall("utime", 132, None, _path("modify"), (1,)),
    Syscall("utimes", 235, None, _path("modify"), (1,)),
    Syscall("futimesat", 261, None, _at("modify"), (2,)),
    Syscall("utimensat", 280, 88, _at("modify"), (2,), flags=3),
    Syscall("setxattr", 188, 5, _path("modify"), (1, 2)),
    Syscall("lsetxattr", 189, 6, _path("modify"), (1, 2), follows_link=False),
    Syscall("fsetxattr", 190, 7, _DESCRIPTOR),
    Syscall("removexattr", 197, 14, _path("modify"), (1,)),
    Syscall("lremovexattr", 198, 15, _path("modify"), (1,), follows_link=False),
    Syscall("fremovexattr", 199, 16, _DESCRIPTOR),
    Syscall("mkdir", 83, None, _path("create")),
    Syscall("mkdirat", 258, 34, _at("create")),
    Syscall("mknod", 133, None, _path("create")),
    Syscall("mknodat", 259, 33, _at("create")),
    Syscall("unlink", 87, None, _path("remove")),
    Syscall("rmdir", 84, None, _path("remove")),
    Syscall("unlinkat", 263, 35, _at("remove")),
    Syscall("symlink", 88, None, _path("create", 1), (0,)),
    Syscall("symlinkat", 266, 36, (Operand("create", 2, 1),), (0,)),
    # A new hard link could be written through, so its source counts as modified.
    Syscall("link", 86, None, (*_path("modify"), Operand("create", 1))),
    Syscall("linkat", 265, 37, (*_at("modify"), Operand("create", 3, 2))),
    Syscall("rename", 82, None, (*_path("remove"), Operand("rename", 1))),
    Syscall("renameat", 264, 38, _RENAME_AT),
    Syscall("renameat2", 316, 276, _RENAME_AT, flags=4),
    Syscall("getdents64", 217, 61, (Operand("inspect", None, 0),)),
    # Binding a Unix socket makes a file.
    Syscall("bind", 49, 200, can_delegate=False),
    Syscall("connect", 42, 203),
    Syscall("sendto", 44, 206),
    Syscall("sendmsg", 46, 211),
    Syscall("sendmmsg", 307, 269),
)


def by_number(machine: str) -> dict[int, Syscall]:
    """Empty for a machine whose numbers are not listed."""
    numbers = ((getattr(each, machine, None), each) for each in SYSCALLS)
    return {number: each for number, each in numbers if number is not None}

"""Linux's system calls that name a file: their numbers, and where their arguments are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# By machine: its AUDIT_ARCH value, and the number of the seccomp call.
ARCHITECTURES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
O_CREAT, O_EXCL, O_TRUNC = 0o100, 0o200, 0o1000
# An open with any of these flags may change a file. The first two are O_WRONLY and O_RDWR.
WRITING_FLAGS = 0o1 | 0o2 | O_CREAT | O_TRUNC

# "modify" follows a link in the path's last part. "create", "remove" and "rename" do not.
Action = Literal["open", "inspect", "modify", "create", "remove", "rename"]


@dataclass(frozen=True)
class Operand:
    action: Action
    # The positions of the path, and of the descriptor that it is relative to.
    path: int
    folder: int | None = None


@dataclass(frozen=True)
class Syscall:
    name: str
    x86_64: int
    aarch64: int | None
    operands: tuple[Operand, ...]
    # The position of its flags, if they are needed and are an argument of their own.
    flags: int | None = None


def _plain(action: Action, **numbers: tuple[int, int | None]) -> list[Syscall]:
    return [Syscall(name, *each, (Operand(action, 0),)) for name, each in numbers.items()]


def _at(action: Action, **numbers: tuple[int, int | None]) -> list[Syscall]:
    return [Syscall(name, *each, (Operand(action, 1, 0),)) for name, each in numbers.items()]


_RENAME_AT = Operand("remove", 1, 0), Operand("rename", 3, 2)
SYSCALLS = (
    Syscall("open", 2, None, (Operand("open", 0),), flags=1),
    Syscall("openat", 257, 56, (Operand("open", 1, 0),), flags=2),
    *_at("open", openat2=(437, 437)),
    *_plain("open", creat=(85, None), execve=(59, 221)),
    *_plain("inspect", stat=(4, None), lstat=(6, None), access=(21, None)),
    *_at("inspect", newfstatat=(262, 79), statx=(332, 291)),
    *_at("inspect", faccessat=(269, 48), faccessat2=(439, 439)),
    *_plain("modify", truncate=(76, 45), chmod=(90, None), chown=(92, None), lchown=(94, None)),
    *_plain("modify", utime=(132, None), utimes=(235, None)),
    *_plain("modify", setxattr=(188, 5), lsetxattr=(189, 6)),
    *_plain("modify", removexattr=(197, 14), lremovexattr=(198, 15)),
    *_at("modify", fchmodat=(268, 53), fchmodat2=(452, 452), fchownat=(260, 54)),
    *_at("modify", futimesat=(261, None), utimensat=(280, 88)),
    *_plain("create", mkdir=(83, None), mknod=(133, None)),
    *_at("create", mkdirat=(258, 34), mknodat=(259, 33)),
    *_plain("remove", unlink=(87, None), rmdir=(84, None)),
    *_at("remove", unlinkat=(263, 35)),
    Syscall("symlink", 88, None, (Operand("create", 1),)),
    Syscall("symlinkat", 266, 36, (Operand("create", 2, 1),)),
    # A new hard link could be written through, so its source counts as modified.
    Syscall("link", 86, None, (Operand("modify", 0), Operand("create", 1))),
    Syscall("linkat", 265, 37, (Operand("modify", 1, 0), Operand("create", 3, 2))),
    Syscall("rename", 82, None, (Operand("remove", 0), Operand("rename", 1))),
    Syscall("renameat", 264, 38, _RENAME_AT),
    Syscall("renameat2", 316, 276, _RENAME_AT, flags=4),
)


def by_number(machine: str) -> dict[int, Syscall]:
    """Empty for a machine whose numbers are not listed."""
    numbers = ((getattr(each, machine, None), each) for each in SYSCALLS)
    return {number: each for number, each in numbers if number is not None}

"""A system call that the kernel is holding: what it names, and ways to do it for the caller."""

from __future__ import annotations

import ctypes
import fcntl
import os
import re
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torchgate.sandbox import libc, syscalls

_ADD_DESCRIPTOR, _AT_THIS_NUMBER = 0x40182103, 1
_AT_FDCWD = -100 & 0xFFFFFFFF
_UNDER_DESCRIPTOR = re.compile(r"(?:/proc/(\d+|self)|/dev)/fd/(\d+)(?=/)")
_PATH_MAX, _XATTR_MAX = 4096, 1 << 16
# A message's address and its length, and the size of one of sendmmsg's messages.
_MESSAGE, _MESSAGE_SIZE, _MAX_MESSAGES = struct.Struct("QI"), 64, 1024
# A directory entry up to its length and its type.
_ENTRY, _DT_LNK = struct.Struct("=16xHB"), 10


@dataclass(frozen=True)
class Access:
    """What a call does to one path, which is absolute but may hold links and `..`."""

    action: syscalls.Action
    path: str
    flags: int = 0
    follows_link: bool = False
    # Whether the call has only a descriptor, which is open on that path.
    by_descriptor: bool = False

    @property
    def writes(self) -> bool:
        if self.action == "open":
            return bool(self.flags & syscalls.WRITING_FLAGS)
        return self.action != "inspect"

    def fails_anyway(self, path: str) -> bool:
        """Whether the kernel's own error is the right one, as for `mkdir` of an existing folder."""
        if os.path.lexists(path):
            return self.action == "create" or bool(self.action == "open" and self.flags & os.O_EXCL)
        return self.action in ("remove", "modify") or not os.path.isdir(os.path.dirname(path))

    def real_path(self) -> str:
        """The links under /dev and /proc differ in each process, and are not followed."""
        if self.path.startswith(("/dev/", "/proc/")):
            return os.path.normpath(self.path)
        if self.follows_link:
            return os.path.realpath(self.path)
        folder, name = os.path.split(self.path.rstrip("/") or "/")
        return os.path.normpath(os.path.join(os.path.realpath(folder), name))


@dataclass
class Call:
    listener: int
    cookie: int
    thread: int
    number: int
    syscall: syscalls.Syscall
    arguments: Sequence[int]

    @cached_property
    def accesses(self) -> list[Access]:
        if self.syscall.name == "bind":
            address = self._read(*self.arguments[1:3])
            path = unix_name(address) if family(address) == socket.AF_UNIX else ""
            return [Access("create", self._absolute(path, None))] if path[:1] not in "@" else []
        found = (self._access(each) for each in self.syscall.operands)
        return [each for each in found if each]

    def addresses(self) -> list[bytes]:
        """The socket addresses to which it connects or sends."""
        name, arguments = self.syscall.name, self.arguments
        if name in ("connect", "sendto"):
            places = [tuple(arguments[1:3] if name == "connect" else arguments[4:6])]
        elif name in ("sendmsg", "sendmmsg"):
            count = 1 if name == "sendmsg" else min(arguments[2] & 0xFFFFFFFF, _MAX_MESSAGES)
            headers = (arguments[1] + n * _MESSAGE_SIZE for n in range(count))
            read = (self._read(each, _MESSAGE.size).ljust(_MESSAGE.size, b"\0") for each in headers)
            places = list(map(_MESSAGE.unpack, read))
        else:
            return []
        return [address for place in places if (address := self._read(*place))]

    def delegate(self, paths: Sequence[str]) -> int:
        """Make the call in this process, on other paths, and return what the caller would get."""
        arguments: list[object] = list(self.arguments)
        for operand, path in zip(self.syscall.operands, paths, strict=True):
            arguments[operand.path or 0] = os.fsencode(path)
        given = {n: self._read(self.arguments[n], _PATH_MAX) for n in self.syscall.pointers}
        buffers = {
            n: ctypes.create_string_buffer(old, _XATTR_MAX) for n, old in given.items() if old
        }
        for position in given:
            arguments[position] = buffers.get(position)
        first = self.accesses[0]
        if first.action == "open" and self.syscall.flags:  # Such a descriptor cannot be handed on.
            arguments[self.syscall.flags] = first.flags & ~os.O_PATH | os.O_CLOEXEC
        result = libc.call("syscall", self.number, *arguments)
        for position, buffer in buffers.items():
            self._write_changes(self.arguments[position], given[position], buffer.raw)
        if first.action != "open":
            return result
        try:
            return self.give(result, flags=first.flags & os.O_CLOEXEC)
        finally:
            os.close(result)

    def list_without_link_types(self) -> int:
        """Do a `getdents64`, but give a link's type as unknown, so that the caller asks `lstat`."""
        number, address, size = self.arguments[0] & 0xFFFFFFFF, *self.arguments[1:3]
        position = Path(f"/proc/{self.thread}/fdinfo/{number}").read_text().split()[1]
        folder = os.open(f"/proc/{self.thread}/fd/{number}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.lseek(folder, int(position), os.SEEK_SET)
            buffer = ctypes.create_string_buffer(min(size & 0xFFFFFFFF, _XATTR_MAX))
            length = libc.call("syscall", self.number, folder, buffer, len(buffer))
            self.give(folder, number)  # It has the new position.
        finally:
            os.close(folder)
        entries, start = bytearray(buffer.raw[:length]), 0
        while start < length:
            step, kind = _ENTRY.unpack_from(entries, start)
            entries[start + _ENTRY.size - 1] = kind * (kind != _DT_LNK)
            start += step
        self._write(address, entries)
        return length

    def text(self, position: int) -> str:
        return os.fsdecode(self._read(self.arguments[position], _PATH_MAX).partition(b"\0")[0])

    def folder_listed(self) -> str:
        """Empty for any call but `getdents64`."""
        return self._absolute("", 0) if self.syscall.name == "getdents64" else ""

    def give(self, descriptor: int, number: int | None = None, flags: int = os.O_CLOEXEC) -> int:
        """Copy a descriptor into the caller, in place of its own with this `number` if given."""
        request = (
            self.cookie,
            _AT_THIS_NUMBER * (number is not None),
            descriptor,
            number or 0,
            flags,
        )
        packed = bytearray(struct.pack("Q4I", *request))
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, packed))

    def _access(self, operand: syscalls.Operand) -> Access | None:
        call, action = self.syscall, operand.action
        flags = 0 if call.flags is None else self.arguments[call.flags] & 0xFFFFFFFF
        if call.name == "openat2":
            flags = int.from_bytes(self._read(self.arguments[2], 8), "little")
        elif call.name == "creat":
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        if operand.path is not None and (path := self.text(operand.path)):
            stays = os.O_NOFOLLOW | os.O_EXCL if action == "open" else syscalls.AT_SYMLINK_NOFOLLOW
            follows = call.follows_link and action in ("open", "inspect", "modify")
            path = self._absolute(path, operand.folder)
            return Access(action, path, flags, follows and not flags & stays)
        if action == "modify" and operand.folder is not None:
            return Access(action, self._absolute("", operand.folder)[:-1], by_descriptor=True)
        return None

    def _absolute(self, path: str, folder: int | None) -> str:
        if found := _UNDER_DESCRIPTOR.match(path):
            owner = found[1] if (found[1] or "").isdigit() else self.thread
            return os.readlink(f"/proc/{owner}/fd/{found[2]}") + path[found.end() :]
        if path.startswith("/"):
            return path
        descriptor = _AT_FDCWD if folder is None else self.arguments[folder] & 0xFFFFFFFF
        link = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
        return f"{os.readlink(f'/proc/{self.thread}/{link}')}/{path}"

    def _read(self, address: int, size: int) -> bytes:
        if not 0 < address < 1 << 63:
            return b""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, min(size & 0xFFFFFFFF, _PATH_MAX), address)
        finally:
            os.close(memory)

    def _write_changes(self, address: int, old: bytes, new: bytes) -> None:
        """Up to the last byte that differs, since other data may follow the buffer."""
        differing = int.from_bytes(old, "little") ^ int.from_bytes(new[: len(old)], "little")
        if differing:
            self._write(address, new[: (differing.bit_length() + 7) // 8])

    def _write(self, address: int, data: bytes | bytearray) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)


def family(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def unix_name(address: bytes) -> str:
    """As /proc/net/unix shows it, so that an abstract name begins with @."""
    name = address[2:]
    return os.fsdecode(name.partition(b"\0")[0] or name.replace(b"\0", b"@"))

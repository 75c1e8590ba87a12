"""Sees a worker's file calls before the kernel runs them, through seccomp's notifications.

This covers native code and child processes. If the checker dies, the calls fail.
"""

from __future__ import annotations

import errno
import fcntl
import os
import platform
import select
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from torchgate.measure.workers.process import HOUSEKEEPING_SECONDS, Worker
from torchgate.model import syscalls
from torchgate.model.messages import ReportFileCalls

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_CONTINUE = 1
_AT_FDCWD = -100
_PATH_MAX = 4096


@dataclass(frozen=True)
class Access:
    """What a call does to one path, which is absolute but may hold links and `..`."""

    action: syscalls.Action
    path: str
    flags: int = 0

    @property
    def writes(self) -> bool:
        if self.action == "open":
            return bool(self.flags & syscalls.WRITING_FLAGS)
        return self.action != "inspect"

    @property
    def creates(self) -> bool:
        """Whether the call fails by itself if the path exists."""
        return self.action == "create" or (self.action == "open" and bool(self.flags & os.O_EXCL))

    @property
    def follows_link(self) -> bool:
        return self.action in ("open", "inspect", "modify") and not self.creates


# Gets the calling thread's id. It returns True if it has done the call's work itself, and raises
# OSError to fail the call.
Handler = Callable[[int, Sequence[Access]], bool | None]


def supervise(worker: Worker, handlers: Sequence[Handler], reads_too: bool = False) -> bool:
    """Until the worker is closed. Returns False if the kernel cannot, or if a parent already is."""
    if not _can_read_memory(worker.pid):
        return False
    ours, theirs = socket.socketpair()
    with ours, theirs:
        request = ReportFileCalls(reads_too)
        if not worker.call(request, HOUSEKEEPING_SECONDS, pass_on=[theirs.fileno()]):
            return False
        listener = socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1][0]
    stop = os.eventfd(0)
    thread = threading.Thread(target=_serve, args=(listener, stop, handlers), daemon=True)
    thread.start()

    @worker.cleanup.callback
    def end() -> None:
        os.eventfd_write(stop, 1)
        thread.join()
        os.close(stop)

    return True


def _can_read_memory(pid: int) -> bool:
    """Paths are read from the caller's memory, which some machines forbid."""
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except OSError:
        return False
    return True


def _serve(listener: int, stop: int, handlers: Sequence[Handler]) -> None:
    calls, poll = syscalls.by_number(platform.machine()), select.poll()
    poll.register(listener, select.POLLIN)
    poll.register(stop, select.POLLIN)
    try:
        while dict(poll.poll()) == {listener: select.POLLIN}:
            notification = bytearray(_NOTIFICATION.size)
            with suppress(OSError):  # The caller was interrupted or killed meanwhile.
                fcntl.ioctl(listener, _RECEIVE, notification)
                cookie, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
                try:
                    accesses = _decode(pid, calls[number], arguments)
                    done, error = any(handler(pid, accesses) for handler in handlers), 0
                except OSError as failure:
                    done, error = True, failure.errno or errno.EIO
                fcntl.ioctl(
                    listener, _SEND, _RESPONSE.pack(cookie, 0, -error, _CONTINUE * (not done))
                )
    finally:
        os.close(listener)


def _decode(pid: int, call: syscalls.Syscall, arguments: list[int]) -> list[Access]:
    """A call on an open descriptor has an empty path, and gives no access."""
    accesses = []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:

        def read(address: int, size: int) -> bytes:
            return os.pread(memory.fileno(), size, address) if 0 < address < 1 << 63 else b""

        flags = 0 if call.flags is None else arguments[call.flags]
        if call.name == "openat2":
            flags = int.from_bytes(read(arguments[2], 8), "little")
        elif call.name == "creat":
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        for operand in call.operands:
            path = os.fsdecode(read(arguments[operand.path], _PATH_MAX).partition(b"\0")[0])
            if path and not path.startswith("/"):
                start = None if operand.folder is None else arguments[operand.folder]
                path = f"{_folder(pid, start)}/{path}"
            if path:
                accesses.append(Access(operand.action, path, flags))
    return accesses


def _folder(pid: int, descriptor: int | None) -> str:
    """What a relative path starts from."""
    if descriptor is None or descriptor & 0xFFFFFFFF == _AT_FDCWD & 0xFFFFFFFF:
        return os.readlink(f"/proc/{pid}/cwd")
    return os.readlink(f"/proc/{pid}/fd/{descriptor & 0xFFFFFFFF}")

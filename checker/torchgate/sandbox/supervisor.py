"""Reviews a worker's calls before the kernel runs them, through seccomp's notifications.

This covers native code, threads and child processes. If the checker dies, the calls fail.
"""

from __future__ import annotations

import errno
import fcntl
import os
import platform
import select
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from torchgate.sandbox import processes, syscalls
from torchgate.sandbox.calls import Call

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_CONTINUE = _WAKE_ON_THE_SAME_CORE = 1

# Returns the call's result if it has done the work itself, and raises OSError to fail the call.
Handler = Callable[[Call], int | None]


class Supervisor:
    """A process can have only one, so a worker's also serves the workers forked from it."""

    def __init__(self, listener: int) -> None:
        self.listener = listener
        # By a worker's process id. They also apply to its descendants.
        self.handlers: dict[int, Sequence[Handler]] = {}
        self.stop = os.eventfd(0)
        with suppress(OSError):  # It only saves time.
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THE_SAME_CORE)
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    def close(self) -> None:
        os.eventfd_write(self.stop, 1)
        self.thread.join()
        os.close(self.stop)

    def _serve(self) -> None:
        known, poll = syscalls.by_number(platform.machine()), select.poll()
        poll.register(self.listener, select.POLLIN)
        poll.register(self.stop, select.POLLIN)
        try:
            while dict(poll.poll()) == {self.listener: select.POLLIN}:
                notification = bytearray(_NOTIFICATION.size)
                with suppress(OSError):  # The caller was interrupted or killed meanwhile.
                    fcntl.ioctl(self.listener, _RECEIVE, notification)
                    cookie, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
                    call = Call(self.listener, cookie, thread, number, known[number], arguments)
                    fcntl.ioctl(self.listener, _SEND, _RESPONSE.pack(cookie, *self._answer(call)))
        finally:
            os.close(self.listener)

    def _answer(self, call: Call) -> tuple[int, int, int]:
        """The result, the negated error number, and whether the kernel is to run the call."""
        try:
            pid = call.thread
            while (handlers := self.handlers.get(pid)) is None:
                pid = processes.parent(pid)
            for handler in handlers:
                if (result := handler(call)) is not None:
                    return result, 0, 0
        except OSError as error:
            return 0, -(error.errno or errno.EIO), 0
        return 0, 0, _CONTINUE

"""What the sandbox has refused one worker, each with the line that asked for it."""

from __future__ import annotations

import errno
import os
import re
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from torchgate.model.peers import Peer
from torchgate.model.snapshot import Location
from torchgate.sandbox import libc

# A worker's thread answers this by writing its stack to a file. Other programs ignore it.
STACK_SIGNAL = signal.SIGURG
_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')
_OWN = Path(__file__).parents[1]
_MAX_REFUSALS, _MAX_REPEATS, _MAX_SHOWN = 200, 20, 3
_STACK_SECONDS = 0.2


@dataclass(frozen=True)
class Refusal:
    subject: str
    is_peer: bool
    # The user's lines, innermost first.
    stack: tuple[Location, ...] = ()

    def __str__(self) -> str:
        who = f"{self.stack[0].file}:{self.stack[0].line}" if self.stack else "It"
        if self.is_peer:
            setting = f'add network=["{self.subject}"] or --network {self.subject}'
            return f"{who} was not allowed to send to {self.subject}. To let it, {setting}."
        setting = "name that path or its folder in writes=[...] or --writes"
        return f"{who} was not allowed to change {self.subject}. To let it, {setting}."


@dataclass
class Refusals:
    pid: int
    # The project, and then any private copy of it.
    roots: list[str]
    # The file to which the worker writes its stacks, once it does.
    stacks: Path | None = None
    # For each subject and kind: where its stacks begin in that file.
    starts: list[tuple[str, bool, int]] = field(default_factory=list)

    def of_peer(self, peer: Peer, thread: int = 0) -> PermissionError:
        return self._add(str(peer), True, thread)

    def of_write(self, path: str, thread: int = 0) -> PermissionError:
        """Python can do without its bytecode."""
        if "__pycache__" in path:
            return PermissionError(errno.EACCES, path)
        return self._add(path, False, thread)

    def read(self) -> list[Refusal]:
        """The latest first, without repeats."""
        data = b""
        with suppress(OSError):
            data = self.stacks.read_bytes() if self.stacks else b""
        found = []
        for subject, is_peer, start in reversed(self.starts):
            end = min((each for _, _, each in self.starts if each > start), default=len(data))
            dumps = os.fsdecode(data[start:end]).split("Stack (most recent call first)")
            stacks = (user_frames(each, self.roots) for each in reversed(dumps))
            found.append(Refusal(subject, is_peer, next(filter(None, stacks), ())))
        return list(dict.fromkeys(found))

    def shown(self) -> list[Refusal]:
        """The last few, one for each line."""
        found = self.read()
        located = {each.subject for each in found if each.stack}
        shown = {str(each): each for each in found if each.stack or each.subject not in located}
        return list(shown.values())[:_MAX_SHOWN]

    def _add(self, subject: str, is_peer: bool, thread: int) -> PermissionError:
        """Of a program that keeps trying, only the first attempts are noted."""
        repeats = sum(subject == each for each, _, _ in self.starts)
        if repeats < _MAX_REPEATS and len(self.starts) < _MAX_REFUSALS:
            self.starts.append((subject, is_peer, self._size()))
            if self.stacks:
                self._ask_for_stacks(thread)
        return PermissionError(errno.EACCES, subject)

    def _size(self) -> int:
        with suppress(OSError):
            return self.stacks.stat().st_size if self.stacks else 0
        return 0

    def _ask_for_stacks(self, thread: int) -> None:
        """The main thread's stands in for a child's or a native thread's. A held thread is late."""
        size, deadline = self._size(), time.monotonic() + _STACK_SECONDS
        with suppress(OSError):
            libc.call("tgkill", self.pid, self.pid, STACK_SIGNAL)
            while thread != self.pid and self._size() == size and time.monotonic() < deadline:
                time.sleep(0.001)
            if thread != self.pid:
                libc.call("tgkill", self.pid, thread, STACK_SIGNAL)


def user_frames(dump: str, roots: Sequence[str]) -> tuple[Location, ...]:
    """Those in a stack that faulthandler wrote."""
    return tuple(
        Location(str(Path(file).relative_to(root)), int(line), function)
        for file, line, function in _FRAME.findall(dump)
        for root in roots
        if Path(file).is_relative_to(root)
        and not Path(file).is_relative_to(_OWN)
        and "site-packages" not in file
    )

"""Ends a worker's descendants, including those that made themselves daemons."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
from collections.abc import Collection
from contextlib import suppress

from torchgate.model.messages import Shell

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def run_shell(request: Shell) -> int:
    """As a worker's descendants, the command and its daemons end with it."""
    with open(request.log, "wb") as log:
        return subprocess.run(request.command, shell=True, stdout=log, stderr=log).returncode


def end(pid: int) -> int:
    """Kill a child and return its exit code, which is its own if it had already died."""
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def end_children(spare: Collection[int] = ()) -> None:
    while strays := [pid for pid in _children() if pid not in spare]:
        for pid in strays:
            with suppress(ProcessLookupError, ChildProcessError):
                end(pid)


def _children() -> list[int]:
    own = str(os.getpid()).encode()
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if stat.read().rpartition(b")")[2].split()[1] == own:
                found.append(int(name))
    return found

"""Ends a worker and its descendants, including those that made themselves daemons."""

from __future__ import annotations

import atexit
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress

from torchgate.model.messages import Exit, Shell
from torchgate.worker.torch_api import names

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def run_shell(request: Shell) -> int:
    """As a worker's descendants, the command and its daemons end with it."""
    with open(request.log, "wb") as log:
        return subprocess.run(request.command, shell=True, stdout=log, stderr=log).returncode


def exit_cleanly(_: Exit) -> None:
    """Python's exit handlers shut the front end down, and libtpu's own then close the chips."""
    end_children()
    atexit._run_exitfuncs()
    if "torch_xla" in sys.modules and names.XLA_PREPARE_TO_EXIT.exists():
        names.XLA_PREPARE_TO_EXIT()
    ctypes.CDLL(None).exit(0)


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

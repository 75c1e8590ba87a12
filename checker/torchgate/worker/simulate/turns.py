"""Makes a program's threads take turns, so that their work falls at the same point in every run.

After the main thread has used a queue, an event or a future, and at each step's end, it waits until
the others have nothing left to do. A prefetching thread then replaces each batch as it is taken.
"""

from __future__ import annotations

import os
import re
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from torchgate.worker.process import speed
from torchgate.worker.torch_api import loaders, patches
from torchgate.worker.torch_api.patching import never_compiled

# A thread that is busy for so long is not waited for again.
MAX_WAIT = 5.0
MAX_PAUSE = 0.5
_STATUS = re.compile(rb"State:\s+(\w).*?voluntary_ctxt_switches:\s+(\d+)", re.DOTALL)
_monotonic, _sleep = time.monotonic, time.sleep
# The process that takes turns, and the threads that it no longer waits for.
_pid = 0
_restless: set[int] = set()
_pausing: set[int] = set()
# By path. They stay open, since the sandbox makes each `open` slow.
_descriptors: dict[str, int] = {}
_TASKS = "/proc/self/task"


def take_turns(cleanup: ExitStack) -> None:
    global _pid
    _pid, release = os.getpid(), patches.RELEASE_CONDITION.get()

    def release_and_wait(*arguments: Any) -> None:
        release(*arguments)
        if not loaders.is_waiting():
            wait_for_others()

    _close(*_descriptors)
    loaders.follow(cleanup, wait_for_others)
    patches.RELEASE_CONDITION.replace(cleanup, never_compiled(release_and_wait))


def wait_for_others() -> None:
    """Until two looks in a row find that no other thread has run."""
    if threading.get_native_id() != _pid or threading.active_count() == 1:
        return
    with speed.not_the_programs():
        _wait()


def _wait() -> None:
    deadline, before = _monotonic() + MAX_WAIT, None
    while True:
        busy, switches = _look()
        if not busy and switches == before:
            return
        if _monotonic() > deadline:
            _restless.update(busy or switches)
            return
        if busy:
            _sleep(0.0005)
        before = None if busy else switches


def sleep(seconds: float) -> None:
    """A thread that pauses so briefly is taken to be loading something."""
    thread = threading.get_native_id()
    if seconds < MAX_PAUSE:
        _pausing.add(thread)
    try:
        _sleep(seconds)
    finally:
        _pausing.discard(thread)


def _look() -> tuple[set[int], dict[int, bytes]]:
    """The busy threads, and how often each of Python's has blocked."""
    busy = (loaders.waiting | _pausing) - _restless - {_pid}
    switches: dict[int, bytes] = {}
    python = {each.native_id for each in threading.enumerate()}
    paths = {int(each): f"{_TASKS}/{each}/status" for each in os.listdir(_opened(_TASKS))}
    _close(*_descriptors.keys() - {_TASKS, *paths.values()})
    for thread in paths.keys() - _restless - {_pid}:
        with suppress(OSError):
            ((state, blocked),) = _STATUS.findall(os.pread(_opened(paths[thread]), 1 << 16, 0))
            busy |= {thread} if state in b"RD" else set()
            switches |= {thread: blocked} if thread in python else {}
    return busy, switches


def _opened(path: str) -> int:
    if path not in _descriptors:
        _descriptors[path] = os.open(path, os.O_RDONLY)
    return _descriptors[path]


def _close(*paths: str) -> None:
    for path in paths:
        os.close(_descriptors.pop(path))

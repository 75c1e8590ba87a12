"""Notes which of a change's edited statements run, in this process and in its forks.

Only imports, the pass that follows every op and the search for phases are watched, since no count
or time comes from the speed of their Python.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import CodeType, FrameType
from typing import Any

from torchgate.model.messages import EXECUTED_FILE, WatchedLines
from torchgate.worker.lines import frames

# By file and line: the first line of its statement, until that has run.
_waiting: dict[str, dict[int, int]] = {}
_log = ""


def expect(statements: WatchedLines, scratch: str) -> None:
    global _waiting, _log
    _waiting, _log = defaultdict(dict), os.path.join(scratch, EXECUTED_FILE)
    _lines_of.cache_clear()
    for file, start, stop in statements:
        _waiting[file] |= dict.fromkeys(range(start, stop), start)


def is_waiting_in(files: tuple[str, ...]) -> bool:
    return any(map(_waiting.get, files))


@contextmanager
def watching() -> Iterator[None]:
    """It takes the place of any other trace function."""
    if not any(_waiting.values()):
        yield
        return
    before = sys.gettrace()
    threading.settrace(on_call)
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)
        threading.settrace(before)


def on_call(frame: FrameType, event: str, _: object) -> Any:
    waiting = _lines_of(frame.f_code.co_filename)
    return on_line if waiting and not waiting.keys().isdisjoint(_lines_in(frame.f_code)) else None


def on_line(frame: FrameType, event: str, _: object) -> Any:
    is_new = event == "line" and note(frame.f_code.co_filename, frame.f_lineno)
    if is_new and not any(_waiting.values()):
        sys.settrace(None)
    return on_line


def note(file: str, number: int) -> bool:
    """Returns whether this line was of a statement that had not run yet."""
    waiting = _lines_of(file)
    if start := waiting.get(number):
        for line in [line for line, first in list(waiting.items()) if first == start]:
            waiting.pop(line, None)
        with suppress(OSError), open(_log, "a") as log:
            log.write(json.dumps([frames.relative(file), start]) + "\n")
    return bool(start)


# The trace functions that have no use for what the probes run.
TRACERS: list[Any] = [on_call]


@cache
def _lines_of(file: str) -> dict[int, int]:
    return _waiting.get(frames.relative(file), {}) if frames.is_user(file) else {}


def _lines_in(code: CodeType) -> Iterator[int | None]:
    return (line for _, _, line in code.co_lines())

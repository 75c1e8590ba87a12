"""Notes which of a change's edited statements run, in this process and in its forks.

Imports and the traced run are watched. A statement that Dynamo compiles counts as having run.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

from torchgate.model.messages import EXECUTED_FILE, WatchedLines
from torchgate.worker.lines import frames
from torchgate.worker.lines.following import Listener, listening
from torchgate.worker.torch_api import patches

# By file and line: the first line of its statement, until that has run.
_waiting: dict[str, dict[int, int]] = {}
_log = ""


def expect(statements: WatchedLines, scratch: str) -> None:
    global _waiting, _log
    _waiting, _log = defaultdict(dict), os.path.join(scratch, EXECUTED_FILE)
    _lines_of.cache_clear()
    for file, start, stop in statements:
        _waiting[file] |= dict.fromkeys(range(start, stop), start)


@contextmanager
def watching() -> Iterator[None]:
    with ExitStack() as cleanup:
        if any(_waiting.values()):
            patches.DYNAMO_LINE.wrap_if_present(cleanup, _on_compiled_line)
            listener = Listener(_on_event, lambda file: bool(_lines_of(file)), thread=0)
            cleanup.enter_context(listening(listener))
        yield


def _on_event(frame: FrameType, event: str, _: object) -> bool:
    waiting = _lines_of(frame.f_code.co_filename)
    if event == "call":
        return waiting.keys().isdisjoint(line for _, _, line in frame.f_code.co_lines())
    if event == "line" and frame.f_lineno in waiting:
        _note(frame.f_code.co_filename, frame.f_lineno)
    return not waiting


def _on_compiled_line(start: Callable[[Any, int], None], translator: Any, line: int) -> None:
    _note(translator.f_code.co_filename, line)
    start(translator, line)


def _note(file: str, number: int) -> None:
    waiting = _lines_of(file)
    if start := waiting.get(number):
        for line in [line for line, first in list(waiting.items()) if first == start]:
            waiting.pop(line, None)
        with suppress(OSError), open(_log, "a") as log:
            log.write(json.dumps([frames.relative(file), start]) + "\n")


@cache
def _lines_of(file: str) -> dict[int, int]:
    return _waiting.get(frames.relative(file), {}) if frames.is_user(file) else {}

"""Follows the user's code line by line, for any number of listeners, with one trace function."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

from torchgate.worker.lines import frames
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.patching import never_compiled


@dataclass(eq=False)
class Listener:
    # Gets a trace function's arguments. If it returns True, it needs no more lines of that frame.
    hear: Callable[[FrameType, str, Any], bool | None]
    # Whether it follows a file. After its answers change, `refresh` must be called.
    follows: Callable[[str], bool] = frames.is_user
    # With 0 it follows all threads, and forked processes too.
    thread: int = field(default_factory=threading.get_ident)
    # If given, the names of the only functions whose calls it needs just now.
    functions: Collection[str] | None = None


_listeners: list[Listener] = []
# Gives a debugger or a coverage tool its place back.
_restore = ExitStack()
# While the main thread is timed: what to call before the listeners hear of an event, and after.
timer: tuple[Callable[[FrameType, str], None], Callable[[], None]] | None = None


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """It also hears of the frames that are running already."""
    if not _listeners:
        never_compiled(_on_call), never_compiled(_on_event)
        _restore.callback(sys.settrace, sys.gettrace())
        _restore.callback(threading.settrace, threading.gettrace())
        for frame in (each for each in running() if each.f_trace not in (None, _on_event)):
            _restore.callback(setattr, frame, "f_trace", frame.f_trace)
    _listeners.append(listener)
    if not listener.thread:
        threading.settrace(_on_call)
    refresh()
    sys.settrace(_on_call)
    try:
        yield
    finally:
        _keep([each for each in _listeners if each is not listener])


def refresh() -> None:
    _of_file.cache_clear()
    for frame in (each for each in running() if _of_file(each.f_code.co_filename)):
        frame.f_trace, frame.f_trace_lines = _on_event, True


def is_in_place() -> bool:
    return sys.gettrace() is _on_call


def running() -> Iterator[FrameType]:
    """This thread's frames, innermost first."""
    frame = sys._getframe().f_back
    while frame:
        yield frame
        frame = frame.f_back


def _keep(listeners: list[Listener]) -> None:
    _listeners[:] = listeners
    _of_file.cache_clear()
    if not listeners:
        _restore.close()


os.register_at_fork(after_in_child=lambda: _keep([e for e in _listeners if not e.thread]))


@cache
def _of_file(file: str) -> tuple[Listener, ...]:
    return tuple(each for each in _listeners if each.follows(file))


def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
    for each in _of_file(frame.f_code.co_filename):
        if each.functions is None or frame.f_code.co_name in each.functions:
            return _on_event(frame, event, argument)
    return None


def _on_event(frame: FrameType, event: str, argument: Any) -> Any:
    wants_more, thread = False, threading.get_ident()
    if timing := timer:
        timing[0](frame, event)
    for each in _of_file(frame.f_code.co_filename):
        if each.thread in (0, thread) and not each.hear(frame, event, argument):
            wants_more = True
    frame.f_trace_lines = wants_more
    if timing:
        timing[1]()
    return _on_event


class Unwatched:
    """What runs inside `with` is torchgate's own: no line is followed, and no call is counted."""

    def __init__(self, keeps_lines: bool = False) -> None:
        self.keeps_lines = keeps_lines

    def __enter__(self) -> None:
        self.profile = sys.getprofile()
        self.was_followed = sys.gettrace() is _on_call and not self.keeps_lines
        if callable(self.profile):
            sys.setprofile(None)
        if self.was_followed:
            sys.settrace(None)

    def __exit__(self, *_: object) -> None:
        if self.was_followed and _listeners:
            sys.settrace(_on_call)
        if callable(self.profile):
            sys.setprofile(self.profile)


def pause_while_compiling(cleanup: ExitStack) -> None:
    """A compiler makes many millions of calls."""

    def compile_unwatched(compile: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        with Unwatched():
            return compile(*arguments, **keywords)

    for patch in patches.COMPILERS:
        patch.wrap_if_present(cleanup, compile_unwatched)

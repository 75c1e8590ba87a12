"""Tells the user's code from libraries, and turns stack frames into locations."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from types import FrameType

from torchgate.model.snapshot import Location

Frame = tuple[str, int, str]  # file, line, function
Stack = tuple[Frame, ...]  # the user's frames, innermost first

OWN = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
MAX_DEPTH = 8
MAX_SOURCE = 200

_root = ""
_tops: tuple[str, ...] = ()


class Refusal(Exception):
    """A problem that is understood, so that the user gets a remedy instead of a traceback."""

    def __init__(self, problem: str, advice: str = "", stack: Stack = ()) -> None:
        super().__init__(f"{problem}. {advice}".strip())
        self.problem = problem
        self.advice = advice
        self.stack = stack


def set_project(root: str, *folders: str) -> None:
    """Paths are given relative to `root`. Code in `root` or `folders` is the user's."""
    global _root, _tops
    _root, _tops = root, (root, *folders)
    is_user.cache_clear()


def add_folder(folder: str) -> None:
    if folder not in _tops:
        set_project(_root or os.path.realpath(os.getcwd()), *_tops, folder)


def adopt(caller: FrameType) -> None:
    """In a program that torchgate did not start, the user's code is here and beside the caller."""
    add_folder(os.path.dirname(os.path.realpath(caller.f_code.co_filename)))


def inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


@cache
def in_checkout(path: str, top: str) -> bool:
    """Whether a path is source in `top`, rather than part of an environment kept there."""
    path = os.path.realpath(path)
    if not inside(path, top) or {"site-packages", "dist-packages"} & set(path.split(os.sep)):
        return False
    homes = map(os.path.realpath, (sys.prefix, sysconfig.get_path("stdlib")))
    return not any(inside(path, home) and not inside(top, home) for home in homes)


@cache
def is_user(file: str) -> bool:
    if file.startswith(("<", OWN)):
        return False
    frameworks = (getattr(sys.modules.get(name), "__file__", "") for name in ("torch", "torch_xla"))
    if any(init and inside(file, os.path.dirname(init)) for init in frameworks):
        return False
    return any(in_checkout(file, top) for top in _tops)


def keep_user(frames: Iterable[Frame]) -> Stack:
    return tuple(frame for frame in frames if is_user(frame[0]))[:MAX_DEPTH]


def user_stack(frame: FrameType | None) -> Stack:
    found = []
    while frame is not None:
        code = frame.f_code
        if is_user(code.co_filename):
            found.append((code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name))
        frame = frame.f_back
    return tuple(found[:MAX_DEPTH])


def relative(file: str) -> str:
    return os.path.relpath(os.path.realpath(file), _root)


def location(frame: Frame, note: str = "") -> Location:
    file, line, function = frame
    source = linecache.getline(file, line).strip()[:MAX_SOURCE]
    return Location(relative(file), line, function, source, note)


def locations(stack: Stack) -> tuple[Location, ...]:
    unique = {frame[:2]: frame for frame in stack}.values()
    return tuple(location(frame, "called from" if n else "") for n, frame in enumerate(unique))

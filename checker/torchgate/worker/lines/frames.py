"""Tells the user's code from libraries, and turns stack frames into locations."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType

from torchgate.model.paths import inside
from torchgate.model.snapshot import Location
from torchgate.trace import stacks
from torchgate.trace.stacks import MAX_DEPTH, OPTIMIZER, Frame, Stack, detailed
from torchgate.worker.lines import modules
from torchgate.worker.torch_api.names import MODULE_CALL, OPTIMIZER_STEP

OWN = str(Path(os.path.abspath(__file__)).parents[2]) + os.sep
MAX_SOURCE = 200
IN_LIBRARY = "in the library at"
_FRAMEWORKS = {"torch", "torch_xla", "torch_tpu", "functorch", "_pytest", "pluggy"}
# Files of torch's that are shown as a library's, since a setting can spare their syncs.
_WITH_SETTINGS = ("torch/amp/grad_scaler.py", "torch/distributions/distribution.py")
_USER, _MODULE_CALL, _OPTIMIZER_STEP, _LIBRARY, _CLOSURE = (
    "user",
    "call",
    "step",
    "library",
    "closure",
)

_root = ""
_tops: tuple[str, ...] = ()
# A repository, and the private copy of it in which this process runs.
_original = _copy = ""


def set_project(root: str, *folders: str) -> None:
    """Paths are given relative to `root`. Code in `root` or `folders` is the user's."""
    global _root, _tops
    _root, _tops = root, (root, *folders)
    is_user.cache_clear()
    library_path.cache_clear()
    _role.cache_clear()


def project() -> tuple[str, ...]:
    """What `set_project` needs in another process."""
    return _root, *_tops[1:]


def set_original(original: str, copy: str) -> None:
    """Some of a private copy's folders are links into the original, whose code is the user's."""
    global _original, _copy
    _original, _copy = original, copy
    if original:
        add_folder(original)


def add_folder(folder: str) -> None:
    if folder not in _tops:
        set_project(_root or os.path.realpath(os.getcwd()), *_tops, folder)


def adopt(caller: FrameType) -> None:
    """In a program that torchgate did not start, the user's code is here and beside the caller."""
    add_folder(os.path.dirname(os.path.realpath(caller.f_code.co_filename)))


def is_installed(path: str) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.split(os.sep)))


@cache
def in_checkout(path: str, top: str) -> bool:
    """Whether a path is source in `top`, rather than part of an environment kept there."""
    path = os.path.realpath(path)
    if not inside(path, top) or is_installed(path):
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


@cache
def library_path(file: str) -> str:
    """As it is imported, or "" for a file of the user's, of Python's or of a framework's."""
    if file.startswith(("<", OWN)) or is_user(file):
        return ""
    folder = max((each for each in sys.path if each and inside(file, each)), key=len, default="")
    path = os.path.relpath(file, folder) if folder else ""
    top = path.partition(os.sep)[0].removesuffix(".py")
    is_hidden = (
        top in _FRAMEWORKS and path not in _WITH_SETTINGS
    ) or top in sys.stdlib_module_names
    return "" if is_hidden else path


def keep_user(frames: Iterable[Frame], module: str = "") -> Stack:
    found: list[Frame] = []
    library = None
    for frame in frames:
        if is_user(frame[0]):
            found.append(frame)
        elif not (found or library) and library_path(frame[0]):
            library = frame
    return detailed(tuple(found[:MAX_DEPTH]), library, module)


def users_line(frame: FrameType | None, until: str = "") -> Frame | None:
    """The innermost one below the function `until`. A signal's handler may call it."""
    while frame is not None and (code := frame.f_code).co_name != until:
        if is_user(code.co_filename):
            return code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name
        frame = frame.f_back
    return None


def outer_file(frame: FrameType | None) -> str:
    """That of the innermost frame that is not torchgate's."""
    while frame and frame.f_code.co_filename.startswith(OWN):
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""


def user_stack(frame: FrameType | None, until: str = "") -> Stack:
    """`until` names a function whose callers are left out."""
    found: list[Frame] = []
    calls, library, module, in_closure = [], None, "", False
    while frame is not None and (code := frame.f_code).co_name != until:
        if role := _role(code.co_filename, code.co_name):
            in_closure |= code.co_name.endswith("closure")
            if role is _USER:
                found.append(
                    (code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name)
                )
            elif role is _MODULE_CALL:
                calls.append(frame)
            elif role is _OPTIMIZER_STEP and not in_closure:
                module = OPTIMIZER
            elif role is _LIBRARY and not (found or library):
                library = code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name
        frame = frame.f_back
    return detailed(tuple(found[:MAX_DEPTH]), library, modules.running(calls) if calls else module)


@cache
def _role(file: str, function: str) -> str:
    """Empty for the many frames that say nothing about a stack."""
    if is_user(file):
        return _USER
    if function == MODULE_CALL.name:
        return _MODULE_CALL
    if function == OPTIMIZER_STEP.name and file.endswith(OPTIMIZER_STEP.file):
        return _OPTIMIZER_STEP
    return _LIBRARY if library_path(file) else _CLOSURE * function.endswith("closure")


def relative(file: str) -> str:
    path = os.path.realpath(file)
    if _original and not inside(path, _copy):
        # The copy stands at the original's own path, under a folder that stands for the root.
        mirror = _copy.removesuffix(_original)
        path = mirror + path.removeprefix(mirror)
    return os.path.relpath(path, _root)


def location(frame: Frame, note: str = "") -> Location:
    file, line, function = frame
    source = linecache.getline(file, line).strip()[:MAX_SOURCE]
    return Location(relative(file), line, function, source, note)


def library_location(frame: Frame) -> Location:
    """The reader may not have the file at hand, so a statement is shown beyond its first line."""
    file, line, function = frame
    source = ""
    for text in linecache.getlines(file)[line - 1 : line + 8]:
        source += " " * (source[-1:] not in "([") + text.strip()
        if sum(map(source.count, "([")) <= sum(map(source.count, ")]")):
            break
    return Location(
        library_path(file), line, function, source[:MAX_SOURCE], IN_LIBRARY, library=True
    )


def locate(frame: Frame) -> Location:
    return library_location(frame) if library_path(frame[0]) else location(frame)


def locations(stack: Stack, most: int = MAX_DEPTH) -> tuple[Location, ...]:
    return stacks.locations(stack, most, locate)


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()

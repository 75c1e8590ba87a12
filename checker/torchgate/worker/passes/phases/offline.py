"""Keeps a phase from reaching other machines, since it might upload a made-up checkpoint."""

from __future__ import annotations

import ipaddress
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from torchgate.worker.lines import frames

_PROGRAMS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"}
# It runs its compiler as a program.
_COMPILING = "triton"


def keep_offline(in_phase: Callable[[], bool]) -> None:
    """For the rest of the process: during a phase, and in the threads that start from now on."""
    earlier = set(threading.enumerate())

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _PROGRAMS:
            refused = "start a program" if _is_asked_for(sys._getframe(1)) else ""
        elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            refused = _connecting(arguments[1][0])
        elif event == "socket.getaddrinfo":
            refused = _connecting(arguments[0])
        elif event == "http.client.send":
            refused = _connecting(arguments[0].host)
        else:
            return
        if refused and (in_phase() or threading.current_thread() not in earlier):
            raise PermissionError(f"torchgate does not let periodic work {refused}")

    sys.addaudithook(audit)


def _connecting(host: object) -> str:
    with suppress(ValueError):
        if host in (None, "localhost") or ipaddress.ip_address(str(host)).is_loopback:
            return ""
    return "use the network"


def _is_asked_for(frame: FrameType | None) -> bool:
    """By the user's code or a library's, and not by torch or torchgate for their own ends."""
    while (
        frame and frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names
    ):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else "<none>"
    library = frames.library_path(file)
    return frames.is_user(file) or bool(library and not library.startswith(_COMPILING))

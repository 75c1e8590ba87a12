"""Keeps a phase from reaching other machines, since it might upload a made-up checkpoint."""

from __future__ import annotations

import ipaddress
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any

from torchgate.worker.lines import frames
from torchgate.worker.torch_api import patches

# It runs its compiler as a program.
_COMPILING = "triton"
_NETWORK = "use the network"


def keep_offline(cleanup: ExitStack, in_phase: Callable[[], bool]) -> None:
    """During a phase, and in the threads that start from now on.

    An audit hook would see more, but it also runs for each look at a frame.
    """
    earlier = set(threading.enumerate())

    def refuse(patch: Any, what: str, applies: Callable[..., bool]) -> None:
        def around(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            is_guarded = in_phase() or threading.current_thread() not in earlier
            if is_guarded and applies(*arguments, **keywords):
                raise PermissionError(f"torchgate does not let periodic work {what}")
            return original(*arguments, **keywords)

        patch.wrap(cleanup, around)

    for each in patches.START_PROGRAM:
        refuse(each, "start a program", lambda *_, **__: _is_asked_for(sys._getframe()))
    for each in patches.CONNECT:
        refuse(each, _NETWORK, lambda _, to: isinstance(to, tuple) and _is_remote(to[0]))
    refuse(patches.LOOK_UP_HOST, _NETWORK, lambda host, *_, **__: _is_remote(host))
    refuse(patches.SEND_REQUEST, _NETWORK, lambda connection, *_, **__: _is_remote(connection.host))


def _is_remote(host: object) -> bool:
    with suppress(ValueError):
        return host not in (None, "localhost") and not ipaddress.ip_address(str(host)).is_loopback
    return True


def _is_asked_for(frame: FrameType | None) -> bool:
    """By the user's code or a library's, and not by torch or torchgate for their own ends."""
    while frame and _is_passing_on(frame):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else "<none>"
    library = frames.library_path(file)
    return frames.is_user(file) or bool(library and not library.startswith(_COMPILING))


def _is_passing_on(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    is_patch = module == __name__ or module.startswith(patches.__name__.rpartition(".")[0])
    return is_patch or module.partition(".")[0] in sys.stdlib_module_names

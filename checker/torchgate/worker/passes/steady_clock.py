"""A clock for the user's code and its libraries that runs alike in every pass and on every machine.

A script that logs or draws a progress bar every so many seconds would otherwise do so at no fixed
step, and one that seeds from the time would never repeat.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torchgate.worker.lines import frames
from torchgate.worker.passes import turns
from torchgate.worker.torch_api import patches

# Each reading takes this long.
TICK = 1e-4
# What `time.time()` starts at: 2025-01-01.
START = 1_735_689_600


class _Passed(threading.local):
    seconds = 0.0


def make_steady(cleanup: ExitStack, shows_date: bool) -> None:
    """With `shows_date` it starts at the real time, which a server may check."""
    passed, main = _Passed(), threading.get_ident()

    def is_steady() -> bool:
        """A library's own threads wait for real time to pass."""
        file = sys._getframe(2).f_code.co_filename
        return frames.is_user(file) or bool(
            frames.library_path(file) and threading.get_ident() == main
        )

    def steady(real: Callable[[], Any], name: str) -> Callable[[], Any]:
        start, scale = real(), 10**9 if name.endswith("ns") else 1
        kind = type(start)
        if name.startswith("time") and not shows_date:
            start = START * scale

        def read() -> Any:
            if not is_steady():
                return real()
            passed.seconds += TICK
            return start + kind(passed.seconds * scale)

        return read

    def sleep(seconds: float, real: Callable[[float], None] = time.sleep) -> None:
        is_own = is_steady()
        passed.seconds += seconds * is_own
        (turns.sleep if is_own else real)(seconds)

    # As a class's attribute, a builtin does not become a method.
    patches.SLEEP.replace_imported_too(cleanup, staticmethod(sleep))
    for name, clock in patches.CLOCKS.items():
        clock.replace_imported_too(cleanup, staticmethod(steady(clock.get(), name)))

"""A clock for the user's own code that runs alike in every pass and on every machine.

A script that logs or saves every so many seconds would otherwise do so at no fixed step.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torchgate.worker.lines import frames
from torchgate.worker.torch_api import patches

# Each reading takes this long.
TICK = 1e-4


def make_steady(cleanup: ExitStack) -> None:
    passed, pid = 0.0, os.getpid()

    def is_users_call() -> bool:
        return frames.is_user(sys._getframe(2).f_code.co_filename) and os.getpid() == pid

    def steady(real: Callable[[], Any], scale: int) -> Callable[[], Any]:
        start = real()

        def read() -> Any:
            nonlocal passed
            if not is_users_call():
                return real()
            passed += TICK
            return start + type(start)(passed * scale)

        return read

    def sleep(seconds: float, real: Callable[[float], None] = time.sleep) -> None:
        nonlocal passed
        passed += seconds * is_users_call()
        real(seconds)

    # As a class's attribute, a builtin does not become a method.
    patches.SLEEP.replace(cleanup, staticmethod(sleep))
    for name, clock in patches.CLOCKS.items():
        read = steady(clock.get(), 10**9 if name.endswith("ns") else 1)
        clock.replace(cleanup, staticmethod(read))

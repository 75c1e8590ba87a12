"""Recognises a script that took no step because it trains in a thread, or because a thread died."""

from __future__ import annotations

import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from torchgate.worker.errors import UserError
from torchgate.worker.lines import frames

# How long a thread that outlives the script's last line gets to take a step.
WAIT_SECONDS = 5.0
# A signal that programs leave alone. valgrind keeps the last one for itself.
_WAKE = signal.SIGRTMAX - 1


class OtherThreads:
    def __init__(self, limit: int, stop: Callable[[], None], cleanup: ExitStack) -> None:
        """After `limit` steps in other threads, `stop` is called in the main one."""
        self.limit = limit
        self.steps = 0
        self.error: UserError | None = None
        self.earlier = set(threading.enumerate())
        cleanup.callback(signal.signal, _WAKE, signal.SIG_IGN)
        signal.signal(_WAKE, lambda *_: stop())
        self.raised = ""
        cleanup.callback(setattr, threading, "excepthook", threading.excepthook)
        threading.excepthook = partial(self._died, threading.excepthook)

    def _died(self, report: Callable[[Any], object], death: Any) -> None:
        if not issubclass(death.exc_type, SystemExit):
            self.raised = self.raised or f"{death.exc_type.__name__}: {death.exc_value}"
        report(death)

    def stepped(self) -> None:
        """Called in another thread, while the main one has taken no step."""
        self.steps += 1
        self.error = self.error or UserError(
            "the script trains in a thread of its own, and only the main thread is measured",
            "Call the training function directly, or wrap its step in a @torchgate.workload.",
            frames.user_stack(sys._getframe()),
        )
        if self.steps >= self.limit:
            signal.pthread_kill(threading.main_thread().ident or 0, _WAKE)
            raise SystemExit

    def wait(self) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        for thread in set(threading.enumerate()) - self.earlier:
            while thread.is_alive() and not (thread.daemon or self.error):
                if time.monotonic() > deadline:
                    return
                thread.join(0.05)

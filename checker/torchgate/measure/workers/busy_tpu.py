"""One process holds a TPU's chips, and they are not free the instant that it ends."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from torchgate.measure.workers.process import WorkerError, pause

T = TypeVar("T")
MAX_WAIT = 120.0
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0


def retried(attempt: Callable[[], T], wanted: bool = True) -> T:
    """`attempt` must use a new process each time, since a runtime fails for good."""
    deadline, wait = None, FIRST_PAUSE
    while True:
        try:
            return attempt()
        except WorkerError as error:
            if not wanted or error.failure.kind != "tpu-busy":
                raise
            deadline = deadline or time.monotonic() + MAX_WAIT
            if time.monotonic() > deadline:
                message = f"the TPU stayed busy for {MAX_WAIT:g} s: {error.failure.message}"
                advice = "End the process that holds the chips: `lsof /dev/vfio/*` names it."
                failure = replace(
                    error.failure, message=message, advice=advice, kind="tpu-stayed-busy"
                )
                raise WorkerError(failure) from None
        pause(wait)
        wait = min(2 * wait, LONGEST_PAUSE)

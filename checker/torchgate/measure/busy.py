"""One process holds a TPU's chips, and they are not free the instant that it ends."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from torchgate.measure.process import WorkerError, pause
from torchgate.model.snapshot import Failure

T = TypeVar("T")
MAX_WAIT = 120.0
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0
STILL_BUSY = "the TPU stayed busy"
# The kernel's words for the chips' device files, and libtpu's for its lock file.
_BUSY = re.compile(
    r"Device or resource busy|already in use by (another )?process|libtpu multi-process lockfile"
)


def is_busy(failure: Failure) -> bool:
    return bool(_BUSY.search(f"{failure.message}\n{failure.detail}"))


def retried(attempt: Callable[[], T], wanted: bool = True) -> T:
    """`attempt` must use a new process each time, since a runtime fails for good."""
    deadline, wait = None, FIRST_PAUSE
    while True:
        try:
            return attempt()
        except WorkerError as error:
            if not (wanted and is_busy(error.failure)) or STILL_BUSY in error.failure.message:
                raise
            deadline = deadline or time.monotonic() + MAX_WAIT
            if time.monotonic() > deadline:
                message = f"{STILL_BUSY} for {MAX_WAIT:g} s: {error.failure.message}"
                advice = "End the process that holds the chips: `lsof /dev/vfio/*` names it."
                raise WorkerError(replace(error.failure, message=message, advice=advice)) from None
        pause(wait)
        wait = min(2 * wait, LONGEST_PAUSE)

"""torch_xla's loaders upload batches on threads of their own, at no fixed moment."""

from __future__ import annotations

import sys
import threading
import time
from types import FrameType

MAX_WAIT = 30.0


def wait_until_full() -> None:
    """Then each step sees the uploads that replace what it took, and no others."""
    deadline = time.monotonic() + MAX_WAIT
    # One thread may free another after that one was looked at.
    while not (_all_wait() and _all_wait()) and time.monotonic() < deadline:
        time.sleep(0.001)


def is_reading_ahead() -> bool:
    """Whether this thread takes a DataLoader's batches for one of them, several at a time."""
    return threading.current_thread().name.endswith("(_loader_worker)")


def _all_wait() -> bool:
    return not any(map(_is_loading, sys._current_frames().values()))


def _is_loading(frame: FrameType | None) -> bool:
    blocked = False
    innermost = frame
    while frame:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if function == "put" and file.endswith("keyd_queue.py"):
            queue = frame.f_locals["self"]
            blocked = frame is not innermost and len(queue._items) >= queue.max_size()
        elif function in ("_worker", "_loader_worker") and file.endswith("parallel_loader.py"):
            return not blocked
        frame = frame.f_back
    return False

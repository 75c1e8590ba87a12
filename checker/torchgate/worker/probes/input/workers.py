"""Times each batch that a loader's worker, or a thread of the program's own, prepares."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from torchgate.trace.stacks import Frame
from torchgate.worker.lines import frames, sleeps
from torchgate.worker.process.spawned import WithTorchgate
from torchgate.worker.process.speed import cpu_reference
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.patching import never_compiled

# Seconds of CPU time between two looks at the line that a worker runs.
INTERVAL = 0.002
# A process records no more batches than this.
MAX_BATCHES = 64
_timer: BatchTimer | None = None


class Timed(NamedTuple):
    # A DataLoader's seed, or the id of a dataset or a queue in the main process.
    source: int
    worker: int
    cpu: float
    sleep: float
    reference: float
    lines: list[tuple[Frame, float]]


class BatchTimer:
    """All processes append to one file."""

    def __init__(self, path: str, cleanup: ExitStack) -> None:
        global _timer
        self.path, self.local, self.written = path, threading.local(), Counter[object]()
        # It stays open, since a thread that waits for the sandbox to open a file seems idle.
        _timer, self.file = self, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        cleanup.callback(os.close, self.file)
        for patch in patches.FETCHES.values():
            patch.wrap(cleanup, never_compiled(self._fetch), from_dynamo=True)
        patches.QUEUE_PUT.wrap(cleanup, never_compiled(self._put), from_dynamo=True)
        patches.LOADER_WORKER.replace(cleanup, WithTorchgate(partial(_work, path)))
        sleeps.listeners.append(self._slept)
        cleanup.callback(sleeps.listeners.remove, self._slept)

    def read(self) -> list[Timed]:
        with open(self.path) as file:
            return [Timed(*json.loads(line)) for line in file if line.endswith("\n")]

    def _fetch(self, fetch: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
        worker, is_main = get_worker_info(), threading.current_thread() is threading.main_thread()
        if is_main != bool(worker) or vars(self.local).get("fetching"):
            return fetch(fetcher, indices)
        self._restart()
        self.local.fetching = True
        if worker:
            sys.setprofile(None)
            signal.signal(signal.SIGPROF, self._look)
            signal.setitimer(signal.ITIMER_PROF, INTERVAL, INTERVAL)
        try:
            batch = fetch(fetcher, indices)
        finally:
            self.local.fetching = False
            if worker:
                signal.setitimer(signal.ITIMER_PROF, 0)
        self._write(worker.seed - worker.id if worker else id(fetcher.dataset))
        return batch

    def _put(self, put: Callable[..., None], queue: Any, item: Any) -> None:
        """An item has taken all of its thread's time since the one before."""
        if threading.current_thread() is not threading.main_thread() and not get_worker_info():
            if "cpu" in vars(self.local) and not vars(self.local).get("fetching"):
                self._charge(sys._getframe(), time.thread_time() - self.local.cpu)
                self._write(id(queue))
            self._restart()
        put(queue, item)

    def _restart(self) -> None:
        own = self.local
        own.lines, own.sleep = Counter(), 0.0
        own.cpu = own.looked = time.thread_time()

    def _look(self, _: int, frame: FrameType | None) -> None:
        """Python runs it as soon as a native call has returned, and so at that call's line."""
        before, self.local.looked = self.local.looked, time.thread_time()
        self._charge(frame, self.local.looked - before)

    def _slept(self, seconds: float) -> None:
        if "cpu" in vars(self.local):
            self.local.sleep += seconds
            self._charge(sys._getframe(), seconds)

    def _charge(self, frame: FrameType | None, seconds: float) -> None:
        """A forked worker's stack goes on with the frames that started it."""
        for line in frames.user_stack(frame, until=patches.LOADER_WORKER.attributes[-1])[:1]:
            self.local.lines[line] += seconds

    def _write(self, source: int) -> None:
        own, worker = self.local, threading.get_native_id()
        cpu = time.thread_time() - own.cpu
        self.written[source, worker] += 1
        if self.written[source, worker] <= MAX_BATCHES:
            timed = Timed(source, worker, cpu, own.sleep, cpu_reference(), own.lines.most_common(8))
            with suppress(OSError):
                os.write(self.file, f"{json.dumps(timed)}\n".encode())


def _work(path: str, *arguments: Any) -> None:
    """A worker that was spawned, and not forked, has no timer yet."""
    if _timer is None:
        BatchTimer(path, ExitStack())
        patches.SLEEP.replace_imported_too(ExitStack(), staticmethod(_sleep))
    _LOOP(*arguments)


def _sleep(seconds: float, sleep: Callable[[float], None] = time.sleep) -> None:
    sleep(seconds)
    sleeps.asked_for(seconds)


_LOOP = patches.LOADER_WORKER.get()

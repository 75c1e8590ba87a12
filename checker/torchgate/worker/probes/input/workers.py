"""Times each batch that a loader's worker, or the program's own thread or process, prepares."""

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
from torchgate.worker.lines.frames import is_main_thread
from torchgate.worker.probes.input.laps import Stopwatch
from torchgate.worker.probes.input.quiet_core import QuietCore
from torchgate.worker.process import speed
from torchgate.worker.torch_api import patches, pools
from torchgate.worker.torch_api.patching import wrap_uncompiled

# Seconds of CPU time between two looks at the line that a worker runs.
INTERVAL = 0.002
# A worker records no more of a loader's batches than this, and no more items of another source.
MAX_BATCHES, MAX_ITEMS = 64, 10_000
MAX_LINES = 8
# While this is timed, a loader's batches are timed by themselves.
_WHOLE_RUN = 0
# It is the same in all processes.
clock = partial(time.clock_gettime, time.CLOCK_MONOTONIC)


class Timed(NamedTuple):
    # A worker's process id, or in the main process one of `Loading`'s sources.
    source: int
    worker: int
    laps: list[tuple[float, float]]
    sleep: float
    lines: list[tuple[Frame, float]]
    # How many items it has waited for from each other source.
    needs: list[tuple[int, float]]
    # The same batch has the same name in each round. It is empty where threads decide the order.
    name: str = ""
    ended: float = 0

    @property
    def cpu(self) -> float:
        return sum(seconds for seconds, _ in self.laps)


class BatchTimer:
    """All processes append to one file."""

    def __init__(self, path: str, cleanup: ExitStack, fastest: float = 0) -> None:
        self.path, self.local, self.written = path, threading.local(), Counter[object]()
        self.watch, self.is_child = Stopwatch(QuietCore(fastest)), False
        # The source of each worker's process, pool's queue and pipe's end.
        self.parts_of: dict[int, int] = {}
        # It gets the source and the number of the items that the loop waits for.
        self.listener: Callable[[int, float], None] = lambda source, items: None
        # It stays open, since a thread that waits for the sandbox to open a file seems idle.
        self.file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        cleanup.callback(os.close, self.file)
        # A pool's task may end later, when another file has that number.
        cleanup.callback(setattr, self, "file", -1)
        wrap_uncompiled(cleanup, self._fetch, *patches.FETCHES.values())
        sleeps.listeners.append(self._slept)
        cleanup.callback(sleeps.listeners.remove, self._slept)

    def read(self) -> list[Timed]:
        with open(self.path) as file:
            return [Timed(*json.loads(line)) for line in file if line.endswith("\n")]

    def source_of(self, part: int) -> int:
        return self.parts_of.get(part, part)

    def is_loop(self) -> bool:
        return is_main_thread() and not self.is_child

    def awaited(self, source: int, items: float = 1) -> None:
        if self.is_loop():
            self.listener(self.source_of(source), items)
        elif "needs" in vars(self.local):
            self.local.needs[source] += items

    def add_cpu_time(self, seconds: float) -> None:
        """That of a command that this thread has waited for."""
        if "lines" in vars(self.local):
            speed.set_program_time(speed.program_time() + seconds)
            self.local.looked += seconds
            self._charge(sys._getframe(), seconds)

    def measure(self, fetch: Callable[[], Any], source: int) -> tuple[Any, Timed]:
        """Lines are sampled in a process's main thread, unless the program uses the signal."""
        with ExitStack() as undo:
            self.local.timed = source
            undo.callback(setattr, self.local, "timed", None)
            self._restart()
            is_free = signal.getsignal(signal.SIGPROF) in (signal.SIG_DFL, self._look)
            if is_free and is_main_thread():
                signal.signal(signal.SIGPROF, self._look)
                signal.siginterrupt(signal.SIGPROF, False)
                signal.setitimer(signal.ITIMER_PROF, INTERVAL, INTERVAL)
                undo.callback(signal.setitimer, signal.ITIMER_PROF, 0)
            batch = fetch()
        return batch, self._timed(source)

    def timing(
        self, task: Callable[..., Any], source: int, is_whole: bool = False
    ) -> Callable[..., Any]:
        """For a pool's task, or the whole run of a thread or process that hands over no items.

        A thread's lines cannot be sampled, so its first line has its time.
        """
        code = getattr(pools.target(task), "__code__", None)

        def run(*arguments: Any, **keywords: Any) -> Any:
            own = partial(task, *arguments, **keywords)
            result, timed = self.measure(own, _WHOLE_RUN if is_whole else source)
            if code and frames.is_user(code.co_filename):
                first = code.co_filename, code.co_firstlineno, code.co_name
                timed.lines.append((first, timed.cpu))
            if not (is_whole and self.local.marks):
                self._write(timed._replace(source=source))
            return result

        return run

    def _fetch(self, fetch: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
        worker, timed = get_worker_info(), vars(self.local).get("timed")
        if is_main_thread() != bool(worker) or timed not in (None, _WHOLE_RUN):
            return fetch(fetcher, indices)
        source = os.getpid() if worker else id(fetcher.dataset)
        indices = self.watch.prepare(fetcher, indices)
        batch, timed = self.measure(partial(fetch, fetcher, indices), source)
        number = self.written[source, timed.worker]
        self._write(timed._replace(name=f"{worker.id}.{number}" if worker else ""))
        return batch

    def item_ready(self, queue: Any) -> None:
        """It has taken all of its thread's time since the one before it in the same queue."""
        if is_main_thread() and (get_worker_info() or not self.is_child):
            return
        if "lines" not in vars(own := self.local):
            return self._restart()
        self._charge(sys._getframe(), speed.program_time() - own.looked)
        self.watch.lap()
        source, own.looked = pools.queue_id(queue), self.watch.began
        laps, sleep, lines, needs = own.marks.get(source, (0, 0, Counter(), Counter()))
        # The signal's handler may add a line at any moment.
        now = Counter(dict(own.lines))
        own.marks[source] = len(self.watch.laps), own.sleep, now, own.needs.copy()
        lap = sum(seconds for seconds, _ in self.watch.laps[laps:]), self.watch.laps[-1][1]
        since = own.sleep - sleep, (now - lines).most_common(MAX_LINES)
        worker = threading.get_native_id()
        self._write(Timed(source, worker, [lap], *since, [*(own.needs - needs).items()]))

    def _restart(self) -> None:
        own = self.local
        own.lines, own.sleep, own.needs, own.marks = Counter(), 0.0, Counter(), {}
        self.watch.start()
        own.looked = self.watch.began

    def _look(self, _: int, frame: FrameType | None) -> None:
        """Python runs it as soon as a native call has returned, and so at that call's line."""
        if self.local.timed is None:  # The signal came late.
            return
        before, self.local.looked = self.local.looked, speed.program_time()
        self._charge(frame, self.local.looked - before)

    def _slept(self, seconds: float) -> None:
        if "lines" in vars(self.local):
            self.local.sleep += seconds
            self._charge(sys._getframe(), seconds)

    def _charge(self, frame: FrameType | None, seconds: float) -> None:
        """A forked worker's stack goes on with the frames that started it."""
        if line := frames.users_line(frame, until=pools.BOOTSTRAP):
            self.local.lines[line] += seconds

    def _timed(self, source: int) -> Timed:
        self.watch.lap()
        worker, lines = threading.get_native_id(), self.local.lines.most_common(MAX_LINES)
        return Timed(
            source, worker, self.watch.laps, self.local.sleep, lines, [*self.local.needs.items()]
        )

    def _write(self, timed: Timed) -> None:
        self.written[timed.source, timed.worker] += 1
        if self.written[timed.source, timed.worker] <= (MAX_BATCHES if timed.name else MAX_ITEMS):
            with suppress(OSError):
                os.write(self.file, f"{json.dumps(timed._replace(ended=clock()))}\n".encode())


def starting_line() -> int:
    """The source of the threads or processes that the user's current line starts."""
    return hash(("start", frames.users_line(sys._getframe())))

"""A clock for the user's code and its libraries that runs alike in every pass and on every machine.

A script that logs or draws a progress bar every so many seconds would otherwise do so at no fixed
step, and one that seeds from the time would never repeat. On a virtual chip each step also takes
its estimated time.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime, tzinfo
from typing import Any

from torchgate.worker.lines import following, frames, sleeps
from torchgate.worker.lines.frames import is_main_thread
from torchgate.worker.process import speed
from torchgate.worker.simulate import turns
from torchgate.worker.torch_api import loaders, patches
from torchgate.worker.torch_api.patching import LikeBuiltin

# Each reading takes this long.
TICK = 1e-4
# What `time.time()` starts at: 2025-01-01.
START = 1_735_689_600
# A thread that reads the clock for so many seconds, on under this share of a core, is waiting.
WAITING_SECONDS, WAITING_LOAD = 1.0, 0.02
# A bar that drew more often in a longer step would add Python calls to it.
_PROGRESS_BARS = ("tqdm/", "rich/")
_monotonic = time.monotonic


class _Clock:
    """One thread's."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.mark()

    def mark(self) -> None:
        self.real, self.cpu, self.readings = _monotonic(), time.thread_time(), 0

    def tick(self) -> None:
        """A loop that polls a queue or a socket until a deadline gets the real time."""
        self.seconds += TICK
        self.readings += 1
        if (elapsed := _monotonic() - self.real) > WAITING_SECONDS:
            is_idle = time.thread_time() - self.cpu < WAITING_LOAD * elapsed
            self.seconds += elapsed * (is_idle and self.readings > 2)
            self.mark()


class _Run:
    """The time of the steps, and of jumps ahead. No step is estimated until a clock is read."""

    def __init__(self) -> None:
        self.main = _Clock()
        self.estimate: Callable[[], float] = float
        # `seconds` has the first `priced` of the steps that have ended.
        self.seconds, self.steps, self.priced = 0.0, 0, 0

    def elapsed(self) -> float:
        if self.steps > self.priced and is_main_thread():
            steps, self.priced = self.steps - self.priced, self.steps
            with following.Unwatched(), speed.not_the_programs():
                self.seconds += steps * self.estimate()
        return self.seconds


_run = _Run()


def follow(estimate: Callable[[], float]) -> None:
    _run.estimate = estimate


def step() -> float:
    """Its estimated seconds, or 0 on a real device."""
    return _run.estimate()


def step_ended() -> None:
    _run.steps += 1


def steps_ended() -> int:
    return _run.steps


def advance(seconds: float) -> None:
    _run.seconds += seconds


def now() -> float:
    """The main thread's seconds since the start."""
    return _run.main.seconds + _run.elapsed()


def make_steady(cleanup: ExitStack, shows_date: bool) -> None:
    """With `shows_date` it starts at the real time, which a server may check."""
    global _run
    local, main, _run = threading.local(), threading.get_ident(), _Run()
    local.clock = first = _run.main

    def clock() -> _Clock:
        """Another thread's is never behind the main thread's."""
        own: _Clock = vars(local).get("clock") or vars(local).setdefault("clock", _Clock())
        own.seconds = max(own.seconds, first.seconds)
        return own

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
            (own := clock()).tick()
            is_bar = frames.library_path(sys._getframe(1).f_code.co_filename).startswith(
                _PROGRESS_BARS
            )
            return start + kind((own.seconds + (0 if is_bar else _run.elapsed())) * scale)

        read.peek = lambda: start + kind(now() * scale)  # type: ignore[attr-defined]
        return read

    began, real_date = time.time(), vars(datetime)["now"]

    def date(kind: type[datetime], tz: tzinfo | None = None) -> datetime:
        """It starts at the real time, since programs name their folders by it."""
        if not is_steady():
            return real_date(kind, tz)  # type: ignore[no-any-return]
        (own := clock()).tick()
        return kind.fromtimestamp(began + own.seconds + _run.elapsed(), tz)

    date.peek = lambda: began + now()  # type: ignore[attr-defined]

    def sleep(seconds: float, real: Callable[[float], None] = time.sleep) -> None:
        if not is_steady():
            return real(seconds)
        (own := clock()).seconds += seconds
        turns.sleep(seconds)
        sleeps.asked_for(seconds)
        own.mark()

    loaders.follow(cleanup, lambda: clock().mark())  # Slow workers must not move the clock.
    patches.SLEEP.replace_imported_too(cleanup, LikeBuiltin(sleep, patches.SLEEP))
    patches.DATE.replace(cleanup, classmethod(date))
    for name, each in patches.CLOCKS.items():
        each.replace_imported_too(cleanup, LikeBuiltin(steady(each.get(), name), each))

"""Times the program's child processes: those of `multiprocessing`, and its commands."""

from __future__ import annotations

import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from torchgate.worker.lines import frames, sleeps
from torchgate.worker.probes.common.dispatch import unobserved
from torchgate.worker.probes.common.python_calls import on_behalf_of
from torchgate.worker.probes.input.queues import Queues
from torchgate.worker.probes.input.workers import BatchTimer, starting_line
from torchgate.worker.process.spawned import WithTorchgate
from torchgate.worker.simulate import steady_clock
from torchgate.worker.torch_api import loaders, patches, pools
from torchgate.worker.torch_api.patching import LikeBuiltin, wrap_uncompiled

_current: Children | None = None


class Children:
    def __init__(self, timer: BatchTimer, cleanup: ExitStack) -> None:
        global _current
        _current, self.timer = self, timer
        # Each gets the CPU seconds of a command that the loop has waited for, outside a loader.
        self.listeners: list[Callable[[float], None]] = []
        # The step in which each command started, and the seconds that listeners have been given.
        self.started: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self.told = 0.0
        wrap_uncompiled(cleanup, self._start, patches.PROCESS_START)
        wrap_uncompiled(cleanup, self._new_command, patches.NEW_PROCESS)
        wrap_uncompiled(cleanup, self._wait, patches.AWAIT_COMMAND)
        wrap_uncompiled(cleanup, self._run, patches.RUN_IN_SHELL)

    def _start(self, start: Callable[[Any], None], process: Any) -> None:
        run = partial(_in_child, self.timer.path, frames.project(), process, starting_line())
        setattr(process, pools.BOOTSTRAP, WithTorchgate(run))
        try:
            start(process)
        finally:
            delattr(process, pools.BOOTSTRAP)

    def _new_command(self, init: Callable[..., None], own: Any, /, *a: Any, **k: Any) -> None:
        self.started[own] = steady_clock.steps_ended()
        init(own, *a, **k)

    def _wait(self, wait: Callable[..., int], own: Any, *arguments: Any, **keywords: Any) -> int:
        """One from an earlier step has run beside the loop."""
        is_awaited = self.started.get(own) == steady_clock.steps_ended()
        wait = partial(wait, own, *arguments, **keywords)
        return self._run(wait) if is_awaited else wait()

    def _run(self, run: Callable[..., int], *arguments: Any, **keywords: Any) -> int:
        """The kernel has one sum for all of a process's threads."""
        before, status = _ended() - self.told, run(*arguments, **keywords)
        seconds = max(_ended() - self.told - before, 0)
        self.told += seconds
        in_step = self.timer.is_loop() and not loaders.is_preparing()
        if not in_step:
            self.timer.add_cpu_time(seconds)
        for each in self.listeners if in_step and _is_programs(sys._getframe()) else ():
            each(seconds)
        return status


def _ended() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _is_programs(frame: FrameType | None) -> bool:
    """What torch and Triton run depends on their caches."""
    while frame and not (frames.is_user(at := frame.f_code.co_filename) or frames.library_path(at)):
        if not at.startswith((frames.OWN, subprocess.__file__)):
            return False
        frame = frame.f_back
    return on_behalf_of(frame)[0]


def _in_child(
    path: str, project: tuple[str, ...], process: Any, source: int, *a: Any, **k: Any
) -> Any:
    """A process that was spawned, and not forked, has no timer yet."""
    if _current is None:
        frames.set_project(*project)
        timer = BatchTimer(path, forever := ExitStack())
        Queues(timer, forever)
        Children(timer, forever)
        patches.SLEEP.replace_imported_too(forever, LikeBuiltin(_sleep, patches.SLEEP))
    else:
        timer = _current.timer
    timer.is_child = True
    sys.setprofile(None)
    sys.addaudithook(_audit)
    run = partial(getattr(type(process), pools.BOOTSTRAP), process, *a, **k)
    with unobserved():  # A forked one has the main thread's dispatch mode.
        return timer.timing(run, source, is_whole=True)()


def _audit(event: str, _: object) -> None:
    """A timer outlives `exec`, but its signal's handler does not."""
    if event == "os.exec":
        signal.setitimer(signal.ITIMER_PROF, 0)


def _sleep(seconds: float, sleep: Callable[[float], None] = time.sleep) -> None:
    sleep(seconds)
    sleeps.asked_for(seconds)

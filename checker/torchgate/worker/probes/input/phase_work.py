"""Measures the host's own work in a phase or a later step, while the search follows its lines.

A native call is a long gap between two lines in which no op ran. Ops have their price, and imports
come only once.
"""

from __future__ import annotations

import gc
import os
import statistics
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from torchgate.model.sizes import LEAST_INPUT
from torchgate.model.snapshot import HostTime
from torchgate.trace.stacks import Frame
from torchgate.worker.lines import following, frames, sleeps
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.input.device_work import DeviceWork
from torchgate.worker.probes.input.gaps import Gaps
from torchgate.worker.probes.input.host_work import longest
from torchgate.worker.probes.input.loading import Loading
from torchgate.worker.probes.input.native_calls import LINE, LINES
from torchgate.worker.probes.input.without_workers import WithoutWorkers
from torchgate.worker.probes.input.workers import Timed
from torchgate.worker.probes.probe import Probe
from torchgate.worker.process.speed import cpu_reference, program_time, set_program_time
from torchgate.worker.torch_api import loaders, patches
from torchgate.worker.torch_api.patching import never_compiled

# A shorter gap may be torch's own Python, which runs slowly while lines are followed.
SHORTEST = 200e-6
CPU, SLEEP, BATCHES, LOADING = "cpu", "sleep", "batches", "loading"
# By one of those kinds, with a line or a source of batches. LOADING only says where time went.
Spent = Counter[tuple[str, Any]]
_forks = [0]
os.register_at_fork(before=lambda: _forks.append(_forks.pop() + 1))


class PhaseWork(Probe):
    name = "input"
    needs = (Recorder, DeviceWork, Loading, WithoutWorkers)
    serves_phases = True

    def start(self) -> None:
        self.recorder, self.loading = self.observer.probe(Recorder), self.observer.probe(Loading)
        self.device, self.thread = self.observer.probe(DeviceWork), threading.get_ident()
        self.spent: Spent = Counter()
        self.references: list[float] = []
        self.depth = self.lines = self.interruptions = 0
        # The user's line that is running, and `_progress` at the latest call, line of the user's or
        # long gap. None stands for one that is still to be read.
        self.line: Frame | None = None
        self.progress: int | None = None
        self.timer, self.undo = Gaps(), self.cleanup.enter_context(ExitStack())
        sleeps.listeners.append(self._slept)
        self.cleanup.callback(sleeps.listeners.remove, self._slept)
        self.loading.children.listeners.append(self._ran_command)
        gc.callbacks.append(self._collecting)
        self.cleanup.callback(gc.callbacks.remove, self._collecting)

    def open(self) -> Spent:
        """Returns what to give to `close`."""
        if not self.depth:
            following.timer = self._before, self._after
            self.undo.callback(setattr, following, "timer", None)
            own = self.observer.probe(WithoutWorkers)
            own.listener = self._prepared
            self.undo.callback(setattr, own, "listener", None)
            convert = never_compiled(self._convert)
            for name in "numpy", "tolist", "item":
                patches.READING_METHODS[name].wrap(self.undo, convert, True)
            patches.wrap_constructors(self.undo, convert, *patches.CONSTRUCTORS)
        self.depth += 1
        self.line, self.progress = frames.users_line(sys._getframe()), None
        self._after()
        return self._so_far()

    def close(self, since: Spent) -> Spent:
        self.depth -= 1
        if not self.depth:
            self.undo.close()
        spent = self._so_far() - since
        if total(spent, CPU) > LEAST_INPUT or not self.references:
            self.references.append(cpu_reference())
        return spent

    def interrupt(self) -> None:
        """The gap that is under way holds work that a real run does not have."""
        self.interruptions += 1

    def time_of(self, spent: Spent, **more: Any) -> HostTime:
        """That of the main thread or of a loader's workers, whichever is longer."""
        lines: Counter[Frame] = Counter()
        for (kind, line), seconds in spent.items():
            lines[line] += seconds * (kind != BATCHES)
        cpu, sleep = total(spent, CPU), total(spent, SLEEP)
        taken = {source: count for (kind, source), count in spent.items() if kind == BATCHES}
        if loaded := self.loading.slowest(taken) if taken else None:
            cost = loaded.cost
            theirs = cost.loading / min(cost.workers, cost.cores), cost.loading_sleep / cost.workers
            if sum(theirs) > cpu + sleep:
                return HostTime(
                    *theirs, tuple(longest(loaded.lines)), reference=cost.reference, **more
                )
        own = {line: seconds for line, seconds in lines.items() if line and seconds}
        reference = statistics.median(self.references)
        return HostTime(cpu, sleep, tuple(longest(own)), reference=reference, **more)

    def _so_far(self) -> Spent:
        return self.spent + Counter({(BATCHES, k): n for k, n in self.loading.taken.items()})

    def _progress(self) -> int:
        """It rises with whatever spoils a gap. A fork of this process is dearer than a real one."""
        ops = self.recorder.backlog(0) + self.device.work() + self.device.programs()
        return ops + self.interruptions + self.loading.awaited + _forks[0] + len(sys.modules)

    def _before(self, frame: FrameType, event: str) -> None:
        """It runs millions of times, so the usual line of a library makes few calls."""
        if threading.get_ident() != self.thread:
            return
        seconds, is_users = self.timer.pause(), frames.is_user(frame.f_code.co_filename)
        self.lines += 1
        if not (seconds or is_users or event == "call") and self.lines % LINES:
            return
        if seconds < SHORTEST or self._progress() != self.progress:
            seconds = 0 if self.lines % LINES else LINE * LINES
        if seconds and not _is_importing(frame):
            self.spent[CPU, self.line] += seconds  # type: ignore[assignment]
        if is_users:
            self.line = frames.users_line(frame.f_back if event == "return" else frame)
        self.progress = None

    def _after(self) -> None:
        if threading.get_ident() == self.thread:
            if self.progress is None:
                self.progress = self._progress()
            self.timer.resume()

    def _convert(self, convert: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """A line may hold ops and a native call, as in `torch.from_numpy(x.cpu().numpy() @ y)`."""
        self._end_gap()
        value = convert(*arguments, **keywords)
        self._end_gap()
        return value

    def _end_gap(self) -> None:
        if not loaders.is_preparing():
            self._before(sys._getframe(), "call")
            self._after()

    def _prepared(self, batch: Timed) -> None:
        self.spent.update({(CPU, None): batch.cpu, (SLEEP, None): batch.sleep})
        self.spent.update({(LOADING, line): seconds for line, seconds in batch.lines})
        self.interrupt()

    def _collecting(self, event: str, about: dict[str, int]) -> None:
        """A full collection visits all that has been recorded, so its time is left out."""
        if about["generation"] == 2 and event == "start":
            self.before_collection = program_time()
        elif about["generation"] == 2:
            set_program_time(self.before_collection)

    def _ran_command(self, seconds: float) -> None:
        if self.depth:
            self.spent[CPU, frames.users_line(sys._getframe())] += seconds  # type: ignore[assignment]

    def _slept(self, seconds: float) -> None:
        is_loaders = loaders.is_waiting() or loaders.is_preparing()
        if self.depth and threading.get_ident() == self.thread and not is_loaders:
            self.spent[SLEEP, frames.users_line(sys._getframe())] += seconds  # type: ignore[assignment]


def total(spent: Spent, kind: str) -> float:
    return sum(amount for (own, _), amount in spent.items() if own == kind)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None

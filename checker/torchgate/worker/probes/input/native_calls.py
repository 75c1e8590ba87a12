"""Times the main thread's native calls that do not use the device, such as NumPy's or PIL's.

Python reports no call of an operator or a ufunc, so a call is a long gap between two events.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import following, frames, sleeps
from torchgate.worker.probes.common.python_calls import PythonCalls, on_behalf_of
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.process.speed import cpu_reference
from torchgate.worker.simulate.gpu.native import gpu
from torchgate.worker.torch_api import loaders, names
from torchgate.worker.torch_api.patching import never_compiled

# Shorter calls have their price in the estimate.
SHORTEST, SHORTEST_IN_TORCH = 50e-6, 1e-3
# At most what it takes to record an allocation or a release.
RECORD = 10e-6
# Following a line takes far longer than running it, so lines are counted, so many at a time.
LINE, LINES = 25e-9, 2000
_TORCH = f"{torch.__path__[0]}/"
_now = time.perf_counter


class NativeCalls(Probe):
    """It runs in the steps whose Python calls are counted."""

    name = "input"
    needs = (PythonCalls,)

    def device_work(self) -> Callable[[], object]:
        """A quick function whose value changes whenever the device is given work."""
        raise NotImplementedError

    def is_devices(self, function: Any) -> bool:
        """Whether a builtin may work for the device without that showing."""
        return False

    def recorded(self) -> int:
        """How many allocations and releases have been recorded."""
        return 0

    def start(self) -> None:
        # For each timed step: CPU seconds by line. For the set-up and the steady steps: sleeps.
        self.steps: list[Counter[Stack]] = []
        self.slept: Counter[Stack] = Counter()
        self.slept_before, self.references = 0.0, list[float]()
        self.thread, self.lines = threading.get_ident(), 0
        self.work = self.device_work()
        # When the latest event came, and when the program went on after it.
        self.paused = self.resumed = 0.0
        # The two clocks at one moment, since which the thread has kept its core.
        self.wall = self.cpu = 0.0
        # As they were at the program's latest event, and the long gaps since.
        self.done: object = None
        self.records, self.gaps = 0, list[tuple[Stack, float]]()
        counter = self.observer.probe(PythonCalls)
        count, work, own = counter.hook, self.work, frames.OWN

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            """It runs millions of times, so the usual case makes few calls."""
            began = _now()
            if began - self.resumed > SHORTEST or self.gaps:
                self._pause(frame, event, argument)
            elif work() != self.done and not frame.f_code.co_filename.startswith(own):
                self.done, self.records = work(), self.recorded()
            count(frame, event, argument)
            self.resumed = ended = _now()
            if ended - began > SHORTEST:
                self.paused = began
                self._resume()

        counter.hook = never_compiled(hook)
        sleeps.listeners.append(self._slept)
        self.cleanup.callback(sleeps.listeners.remove, self._slept)
        self.cleanup.callback(self.returned)

    def begin(self, step: Step) -> None:
        if step.steady and self.observer.probe(PythonCalls).counting:
            self.steps.append(Counter())
            self._resume()
            following.timer = self._on_traced, self._after_traced

    def returned(self) -> None:
        following.timer = None
        self.gaps.clear()

    def end(self, step: Step) -> None:
        if step.steady:
            self.references.append(cpu_reference())

    def _resume(self) -> None:
        """The thread may have lost its core in torchgate's own code too."""
        self.resumed = _now()
        if self.resumed - self.paused > SHORTEST:
            self.cpu = time.thread_time()
            self.wall = self.resumed = _now()

    def _after_traced(self) -> None:
        if threading.get_ident() == self.thread:
            self._resume()

    def _on_traced(self, frame: FrameType, event: str) -> None:
        if threading.get_ident() != self.thread:
            return
        self._pause(frame, event, None)
        self.lines += 1
        if not self.lines % LINES and on_behalf_of(frame)[0]:
            self.steps[-1][frames.user_stack(frame)] += LINE * LINES  # type: ignore[assignment]

    def _pause(self, frame: FrameType, event: str, function: Any) -> None:
        """A native call may call back into torchgate, so its gaps wait for its own end."""
        self.paused = _now()
        if self.paused - self.resumed > SHORTEST and following.timer:
            self._add_gap(frame.f_back if event == "call" else frame)
        if frame.f_code.co_filename.startswith(frames.OWN):
            return
        done = self.work()
        if self.gaps:
            if done == self.done and not (event == "c_return" and self.is_devices(function)):
                for stack, seconds in self.gaps:
                    self.steps[-1][stack] += seconds  # type: ignore[assignment]
            self.gaps.clear()
        self.done, self.records = done, self.recorded()

    def _add_gap(self, frame: FrameType | None) -> None:
        """Whenever the thread lost its core since the last long gap, it was in this one."""
        cpu = time.thread_time()
        seconds = cpu - self.cpu - (self.resumed - self.wall)
        seconds -= RECORD * (self.recorded() - self.records)
        self.wall, self.cpu = _now(), cpu
        file = frame.f_code.co_filename if frame else ""
        is_torchs = file.startswith(_TORCH) and not file.startswith(f"{_TORCH}utils/data/")
        is_long = seconds > (SHORTEST_IN_TORCH if is_torchs else SHORTEST)
        if is_long and not loaders.is_waiting() and on_behalf_of(frame)[0]:
            self.gaps.append((frames.user_stack(frame), seconds))

    def _slept(self, seconds: float) -> None:
        if threading.get_ident() != self.thread or loaders.is_waiting():
            return
        if self.observer.step.steady:
            self.slept[frames.user_stack(sys._getframe())] += seconds  # type: ignore[assignment]
        elif not self.references:
            self.slept_before += seconds


class BesideGpu(NativeCalls):
    def device_work(self) -> Callable[[], object]:
        calls, self.memory_calls = gpu().calls, gpu().memory_calls
        return lambda: calls.value

    def recorded(self) -> int:
        return self.memory_calls.value


class BesideTpu(NativeCalls):
    def device_work(self) -> Callable[[], object]:
        value = names.XLA_COUNTER_VALUE.value
        return lambda: value("CreateXlaTensor")

    def is_devices(self, function: Any) -> bool:
        module = getattr(function, "__module__", None) or ""
        is_method = getattr(getattr(function, "__self__", None), "is_xla", False) is True
        return is_method or module.startswith(names.XLA_NATIVE) or "foreach" in function.__name__

"""Times the main thread's native calls that do not use the device, such as NumPy's or PIL's.

Python reports no call of an operator or a ufunc, so a call is a long gap between two events.
"""

from __future__ import annotations

import sys
import threading
from collections import Counter
from types import FrameType
from typing import Any

import torch

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import following, frames, sleeps
from torchgate.worker.probes.common.python_calls import PythonCalls, on_behalf_of
from torchgate.worker.probes.input.device_work import DeviceWork
from torchgate.worker.probes.input.gaps import SHORTEST, Gaps, now
from torchgate.worker.probes.input.loading import Loading
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.process.speed import cpu_reference
from torchgate.worker.torch_api import loaders
from torchgate.worker.torch_api.patching import never_compiled

# Shorter calls there have their price in the estimate.
SHORTEST_IN_TORCH = 1e-3
# At most what it takes to record an allocation or a release.
RECORD = 10e-6
# Following a line takes far longer than running it, so lines are counted, so many at a time.
LINE, LINES = 25e-9, 2000
_TORCH = f"{torch.__path__[0]}/"


class NativeCalls(Probe):
    """It runs in the steps whose Python calls are counted."""

    name = "input"
    needs = (PythonCalls, DeviceWork, Loading)

    def start(self) -> None:
        # For each timed step: CPU seconds by line. For the set-up and the steady steps: sleeps.
        self.steps: list[Counter[Stack]] = []
        self.slept: Counter[Stack] = Counter()
        self.slept_before, self.references = 0.0, list[float]()
        self.thread, self.lines = threading.get_ident(), 0
        self.device = device = self.observer.probe(DeviceWork)
        self.work, self.recorded = device.work, device.recorded
        self.timer = timer = Gaps()
        # As they were at the program's latest event, and the long gaps since.
        self.done: object = None
        self.records, self.gaps = 0, list[tuple[Stack, float]]()
        counter = self.observer.probe(PythonCalls)
        count, work, own = counter.hook, self.work, frames.OWN

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            """It runs millions of times, so the usual case makes few calls."""
            began = now()
            if began - timer.resumed > SHORTEST or self.gaps:
                self._pause(frame, event, argument)
            elif work() != self.done and not frame.f_code.co_filename.startswith(own):
                self.done, self.records = work(), self.recorded()
            count(frame, event, argument)
            timer.resumed = ended = now()
            if ended - began > SHORTEST:
                timer.paused = began
                timer.resume()

        counter.hook = never_compiled(hook)
        sleeps.listeners.append(self._slept)
        self.cleanup.callback(sleeps.listeners.remove, self._slept)
        self.observer.probe(Loading).children.listeners.append(self._ran_command)
        self.cleanup.callback(self.returned)

    def begin(self, step: Step) -> None:
        if step.steady and self.observer.probe(PythonCalls).counting:
            self.steps.append(Counter())
            self.timer.resume()
            following.timer = self._on_traced, self._after_traced

    def returned(self) -> None:
        following.timer = None
        self.gaps.clear()

    def end(self, step: Step) -> None:
        if step.steady:
            self.references.append(cpu_reference())
            self.observer.probe(Loading).timer.watch.core.wait(self.references[-1])

    def _after_traced(self) -> None:
        if threading.get_ident() == self.thread:
            self.timer.resume()

    def _on_traced(self, frame: FrameType, event: str) -> None:
        if threading.get_ident() != self.thread or loaders.is_preparing():
            return
        self._pause(frame, event, None)
        self.lines += 1
        if not self.lines % LINES and on_behalf_of(frame)[0]:
            self.steps[-1][frames.user_stack(frame)] += LINE * LINES  # type: ignore[assignment]

    def _pause(self, frame: FrameType, event: str, function: Any) -> None:
        """A native call may call back into torchgate, so its gaps wait for its own end."""
        if (seconds := self.timer.pause()) and following.timer:
            self._add_gap(frame.f_back if event == "call" else frame, seconds)
        if frame.f_code.co_filename.startswith(frames.OWN):
            return
        done = self.work()
        if self.gaps:
            if done == self.done and not (event == "c_return" and self.device.is_devices(function)):
                for stack, seconds in self.gaps:
                    self.steps[-1][stack] += seconds  # type: ignore[assignment]
            self.gaps.clear()
        self.done, self.records = done, self.recorded()

    def _add_gap(self, frame: FrameType | None, seconds: float) -> None:
        seconds -= RECORD * (self.recorded() - self.records)
        file = frame.f_code.co_filename if frame else ""
        is_torchs = file.startswith(_TORCH) and not file.startswith(f"{_TORCH}utils/data/")
        is_long = seconds > (SHORTEST_IN_TORCH if is_torchs else SHORTEST)
        if is_long and not loaders.is_waiting() and on_behalf_of(frame)[0]:
            self.gaps.append((frames.user_stack(frame), seconds))

    def _ran_command(self, seconds: float) -> None:
        if following.timer:
            self.steps[-1][frames.user_stack(sys._getframe())] += seconds  # type: ignore[assignment]

    def _slept(self, seconds: float) -> None:
        if threading.get_ident() != self.thread or loaders.is_waiting():
            return
        if loaders.is_preparing():  # It is timed with its batch.
            return
        if self.observer.step.steady:
            self.slept[frames.user_stack(sys._getframe())] += seconds  # type: ignore[assignment]
        elif not self.references:
            self.slept_before += seconds

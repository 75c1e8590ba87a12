"""The calls of Python and C functions that a step's own thread makes."""

from __future__ import annotations

import re
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.model.snapshot import Clue
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.probes.common.trends import Trend
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import loaders, patches
from torchgate.worker.torch_api.patching import never_compiled

# The median of so many steps, since a progress bar or a log does not draw in each.
COUNTED_STEPS = 3
_REGISTERING = re.compile(r"register_\w*hook")
# What these call depends on other threads and processes, or on what Triton has on the disk.
_VARYING = re.compile(
    r"/python[\d.]+t?/(threading|queue|selectors|subprocess|multiprocessing/.*|concurrent/.*)\.py$"
    r"|/triton/(compiler|backends/\w+/compiler|runtime/build|runtime/cache)(/.*)?\.py$"
    r"|/torchgate/worker/(passes/turns|lines/frames)\.py$"
)


@cache
def _ends_search(file: str) -> bool:
    return frames.is_user(file) or bool(_VARYING.search(file))


class PythonCalls(Probe):
    name = "python"
    figures = {"python_calls": 2, "call_growth": 1}

    def start(self) -> None:
        self.steps: list[Counter[Stack]] = []
        self.calls: Counter[Stack] = Counter()
        self.trend = Trend()
        self.last_counted = -1
        # The lines that register a hook in a steady step.
        self.registering: dict[Stack, None] = {}
        self.counting = False
        self.place: tuple[object, ...] = ()
        self.stack: Stack = ()
        self.hook = never_compiled(self._on_event)
        self.cleanup.callback(self._unhook)
        patches.COMPILE_FRAME.wrap(self.cleanup, self._while_compiling)

    def begin(self, step: Step) -> None:
        counted = step.steady and len(self.steps) < COUNTED_STEPS
        if counted and sys.getprofile():
            raise RuntimeError("another profiler is running")
        if counted or (self._continues_trend(step) and not sys.getprofile()):
            self.calls, self.last_counted = Counter(), step.index
            if counted:
                self.steps.append(self.calls)
            self.counting = True
            sys.setprofile(self.hook)

    def returned(self) -> None:
        if not self.counting:
            return
        if self._unhook():
            self.trend.add(self.calls)
        elif self.calls is self.steps[-1]:
            raise RuntimeError("the step started a profiler of its own")
        else:
            self.last_counted = -1  # The trend ends here, with the steps that it has.

    def wants_step(self) -> bool:
        return self.last_counted == self.observer.step.index and self.trend.wants_step()

    def finish(self, steps: int) -> Measured:
        totals = [each.total() for each in self.steps]
        total = statistics.median_low(totals)
        self.observer.lines.python_calls = self.steps[totals.index(total)]
        for stack, calls in self.observer.lines.python_calls.items():
            self.observer.lines.add(stack, "python_calls", calls)
        rates = self.trend.rates(steps)
        for stack, rate in rates.items():
            self.observer.lines.add(stack, "call_growth", rate)
        text = "This line registers a hook on every step."
        clues = (Clue("call_growth", text, frames.locations(at, 1)) for at in self.registering)
        return Measured(
            cost={"python_calls": total, "call_growth": sum(rates.values())},
            clues=tuple(clues)[:3] if rates else (),
        )

    def _continues_trend(self, step: Step) -> bool:
        """Later steps are counted only if some line's calls vary."""
        return self.last_counted == step.index - 1 and self.trend.varies()

    def _unhook(self) -> bool:
        self.counting = False
        if own := sys.getprofile() is self.hook:
            sys.setprofile(None)
        return own

    def _while_compiling(self, compile: Callable[..., Any], *arguments: Any) -> Any:
        if sys.getprofile() is not self.hook:
            return compile(*arguments)
        sys.setprofile(None)
        try:
            return compile(*arguments)
        finally:
            sys.setprofile(self.hook)

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        if event not in ("call", "c_call") or frame.f_code.co_filename.startswith(frames.OWN):
            return
        caller = frame if event == "c_call" else frame.f_back
        while caller and not _ends_search(caller.f_code.co_filename):
            caller = caller.f_back
        if (caller and not frames.is_user(caller.f_code.co_filename)) or loaders.is_waiting():
            return
        # Holding the frame itself would keep its tensors alive.
        place = (id(caller), caller.f_code, caller.f_lineno) if caller else ()
        if place != self.place:
            self.place, self.stack = place, frames.user_stack(caller)
        self.calls[self.stack] += 1
        if event == "call" and _REGISTERING.fullmatch(frame.f_code.co_name):
            self.registering[self.stack] = None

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
from torchgate.virtual.cuda.records import Code
from torchgate.worker.lines import frames
from torchgate.worker.probes.common.trends import Trend
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import loaders, names, patching
from torchgate.worker.torch_api.patching import never_compiled

# The median of so many steps, since a progress bar or a log does not draw in each.
COUNTED_STEPS = 3
_REGISTERING = re.compile(r"register_\w*hook")
# What these call depends on other threads and processes, or on what Triton has on the disk.
_VARYING = re.compile(
    r"/python[\d.]+t?/(threading|queue|selectors|subprocess|multiprocessing/.*|concurrent/.*)\.py$"
    r"|/triton/(compiler|backends/\w+/compiler|runtime/build|runtime/cache)(/.*)?\.py$"
)


_USERS, _OWN, _PASSING, _VARIES, _REGISTERS = map(int, Code)


@cache
def flags_of(file: str, function: str) -> int:
    is_observers = file.startswith(frames.OWN) or file.endswith(names.MODE_RULES_FILE)
    # What runs while a batch is awaited depends on which batches have arrived.
    is_varying = _VARYING.search(file) or (file, function) == (loaders.__file__, "await_batch")
    flags = (
        *(frames.is_user(file), is_observers, (file, function) in patching.PASSING_ON),
        *(is_varying, _REGISTERING.fullmatch(function)),
    )
    return sum(flag for flag, is_set in zip(Code, flags, strict=True) if is_set)


def on_behalf_of(frame: FrameType | None) -> tuple[bool, FrameType | None]:
    """Whether what a frame does counts, and the user's innermost frame at it or above."""
    is_passed_on = False
    while frame:
        found = flags_of(frame.f_code.co_filename, frame.f_code.co_name)
        if found & _USERS:
            break
        is_passed_on = bool(found & _OWN) and (is_passed_on or bool(found & _PASSING))
        if found & _VARIES or (found & _OWN and not is_passed_on):
            return False, None
        frame = frame.f_back
    return True, frame


class PythonCalls(Probe):
    name = "python"
    figures = {"python_calls": 3, "call_growth": 1}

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
        self.hook: Callable[[FrameType, str, Any], None] = never_compiled(self._on_event)
        self.cleanup.callback(self.unhook)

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
        if self.unhook():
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

    def unhook(self) -> bool:
        self.counting = False
        if own := sys.getprofile() is self.hook:
            sys.setprofile(None)
        return own

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        if event not in ("call", "c_call"):
            return
        own = flags_of(frame.f_code.co_filename, frame.f_code.co_name)
        if (event == "call" and own & _OWN) or loaders.is_waiting():
            return
        counts, caller = on_behalf_of(frame if event == "c_call" else frame.f_back)
        if not counts:
            return
        # Holding the frame itself would keep its tensors alive.
        place = (id(caller), caller.f_code, caller.f_lineno) if caller else ()
        if place != self.place:
            self.place, self.stack = place, frames.user_stack(caller)
        self.calls[self.stack] += 1
        if event == "call" and own & _REGISTERS:
            self.registering[self.stack] = None

"""Follows a loop line by line. A phase is a stretch of lines that ordinary steps do not run."""

from __future__ import annotations

import inspect
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

from torchgate.model.snapshot import Result
from torchgate.trace.stacks import Frame
from torchgate.worker.lines import executed, frames, loop_statements
from torchgate.worker.lines.remainders import conditions_in
from torchgate.worker.passes.phases.meter import Meter, cost_of
from torchgate.worker.passes.phases.triggers import Trigger, Triggers

Line = tuple[str, int]
# A stretch that lasts for more steps is another way into the loop.
MAX_SPAN = 2


class Stop(BaseException):
    """Ends the search, past the program's `except Exception`."""


@dataclass(eq=False)
class Stretch:
    start: Frame
    # The trigger that first fired just before this stretch first ran, if any.
    trigger: Trigger | None
    # The step in which it began, for each time that it ran.
    steps: list[int] = field(default_factory=list)
    lines: set[Line] = field(default_factory=set)
    # Of all its runs in the first step that has any.
    cost: Counter[str] = field(default_factory=Counter)
    result: Result | None = None
    seconds: float = 0
    partial: str = ""


@dataclass
class _Running:
    stretch: Stretch
    frame: int
    meter: Meter | None


class Tracer:
    def __init__(self, cleanup: ExitStack, meter: Callable[..., Meter], budget: float) -> None:
        self.meter, self.budget = meter, budget
        self.step = 0
        self.triggers = Triggers(cleanup, lambda: bool(self.running))
        # By file, the user's lines that have run since the start.
        self.ran: dict[str, set[int]] = defaultdict(set)
        self.follows_libraries = False
        # The lines of this step, while it learns.
        self.seen: set[Line] = set()
        self.ordinary: set[Line] = set()
        self.stretches: dict[Line, Stretch] = {}
        self.running: list[_Running] = []
        # The stretches that an exception ended in this step, each with the exception's text.
        self.raised: dict[Stretch, str] = {}
        # The id of the frame that holds the outermost loop, and that loop's lines.
        self.loop: tuple[int, range] = 0, range(0)
        self.may_repeat: Callable[[Stretch], bool] = lambda _: True
        self.error: Exception | None = None
        # Whether a phase was stopped, so that the lines of the program's clean-up follow.
        self.is_over = False
        os.register_at_fork(after_in_child=lambda: sys.settrace(None))
        executed.TRACERS.append(self.on_call)
        cleanup.callback(sys.settrace, sys.gettrace())
        sys.settrace(self.on_call)

    def start_learning(self) -> None:
        self.follows_libraries = self.triggers.is_learning = True
        for frame in _followed_frames():
            frame.f_trace = self.on_event

    def finish_learning(self, ordinary: set[Line]) -> list[Frame]:
        """Returns the frames that a step ends in, from the outermost loop's inwards."""
        stack = list(_followed_frames())[::-1]
        self.ordinary = ordinary | {(f.f_code.co_filename, f.f_lineno) for f in stack}
        for depth, frame in enumerate(stack):
            if lines := loop_statements.outermost(frame.f_code.co_filename, frame.f_lineno):
                self.loop, file = (id(frame), lines), frame.f_code.co_filename
                self.triggers.outer_loop = file, lines, loop_statements.variable_of(file, lines)
                return list(map(_place, stack[depth:]))
        return list(map(_place, stack))

    def step_ended(self) -> set[Line]:
        """Returns the step's lines, if the tracer is still learning."""
        if self.is_over:
            raise Stop
        if sys.gettrace() != self.on_call:
            raise self.error or RuntimeError("the program has a trace function of its own")
        self.step = self.triggers.step = self.step + 1
        self.raised.clear()
        if self.running and self.step - self.running[0].stretch.steps[-1] > MAX_SPAN:
            for each in self.running:
                self.ordinary |= each.stretch.lines
                each.stretch.steps.clear()
            self.close_all()
        seen, self.seen = self.seen, set()
        return seen

    def close_all(self, partial: str = "") -> None:
        while self.running:
            if (last := self.running[-1]).meter:
                last.stretch.partial = last.stretch.partial or partial
            self._close()

    def on_call(self, frame: FrameType, event: str, _: object) -> Any:
        whose = _whose(frame.f_code.co_filename)
        return self.on_event if whose == "user" or (whose and self.follows_libraries) else None

    def on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        try:
            if event == "line":
                self._on_line(frame)
            elif event == "return":
                self._on_return(frame)
            elif event == "exception" and not issubclass(argument[0], StopIteration):
                for each in self.running:
                    if each.frame == id(frame) and each.meter:
                        self.raised[each.stretch] = f"{argument[0].__name__}: {argument[1]}"
        except Exception as error:  # The program must not catch it.
            self.error = error
            raise Stop from None
        return self.on_event

    def _on_line(self, frame: FrameType) -> None:
        line = file, number = frame.f_code.co_filename, frame.f_lineno
        if _whose(file) == "user":
            self.ran[file].add(number)
            executed.note(file, number)
        if self.is_over or not self.follows_libraries:
            return
        if self.ordinary:
            self._follow(frame, line)
        else:
            self.seen.add(line)
        conditions = conditions_in(file).get(number, ())
        if conditions or id(frame) in self.triggers.shifted:
            parent = self.running[-1].stretch.trigger if self.running else None
            if self.triggers.on_line(frame, conditions, parent) and not self._is_counting():
                self._open(frame, line)

    def _follow(self, frame: FrameType, line: Line) -> None:
        running = self.running
        if id(frame) == self.loop[0] and line[1] not in self.loop[1]:
            self.close_all()
            raise Stop
        while running and running[-1].frame == id(frame) and self._is_outside(line):
            self._close()
        if self._is_counting():
            running[-1].stretch.lines.add(line)
        elif line not in self.ordinary and not any(line in e.stretch.lines for e in running):
            self._open(frame, line)

    def _is_outside(self, line: Line) -> bool:
        return line in self.ordinary or any(line in e.stretch.lines for e in self.running[:-1])

    def _is_counting(self) -> bool:
        return bool(self.running and self.running[-1].meter)

    def _on_return(self, frame: FrameType) -> None:
        self.triggers.restore(frame)
        while self.running and self.running[-1].frame == id(frame):
            self._close()
        if id(frame) == self.loop[0] and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            raise Stop

    def _open(self, frame: FrameType, line: Line) -> None:
        if (stretch := self.stretches.get(line)) is None:
            cause = self.triggers.latest
            is_recent = cause and self.step - cause.fired[0] <= cause.delay
            stretch = self.stretches[line] = Stretch(_place(frame), cause if is_recent else None)
            stretch.lines.add(line)
        is_counted = not stretch.steps or bool(stretch.cost and stretch.steps[0] == self.step)
        if not (is_counted or self.may_repeat(stretch)):
            raise Stop
        stretch.steps.append(self.step)

        def stop(reason: str) -> None:
            stretch.partial, self.is_over = reason, True
            raise Stop

        meter = self.meter(self.budget - stretch.seconds, stop) if is_counted else None
        self.running.append(_Running(stretch, id(frame), meter))

    def _close(self) -> None:
        ended = self.running.pop()
        if ended.meter:
            stretch = ended.stretch
            stretch.seconds += ended.meter.seconds()
            result = ended.meter.finish()
            cost = cost_of(result)
            stretch.result = stretch.result or result
            memory = max(cost["device_memory"], stretch.cost["device_memory"])
            stretch.cost += cost
            stretch.cost["device_memory"] = memory
            stretch.cost = +stretch.cost


@cache
def _whose(file: str) -> str:
    return "user" if frames.is_user(file) else "library" if frames.library_path(file) else ""


def _followed_frames() -> Iterator[FrameType]:
    """Those under way, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if _whose(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def _place(frame: FrameType) -> Frame:
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name

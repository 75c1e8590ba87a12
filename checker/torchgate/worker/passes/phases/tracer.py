"""Follows a loop line by line. A phase is a stretch of lines that ordinary steps do not run."""

from __future__ import annotations

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

from torchgate.model.phases import CERTAIN_MEMORY
from torchgate.trace.stacks import Frame
from torchgate.worker.lines import following, frames, loop_statements
from torchgate.worker.lines.comparisons import comparisons_in
from torchgate.worker.lines.following import Listener
from torchgate.worker.lines.remainders import conditions_in
from torchgate.worker.passes.phases.meter import Meter, Pace
from torchgate.worker.passes.phases.nest import Nest
from torchgate.worker.passes.phases.stretch import Line, Stretch
from torchgate.worker.passes.phases.thresholds import Thresholds
from torchgate.worker.passes.phases.triggers import Triggers
from torchgate.worker.probes.input.phase_work import PhaseWork, Spent
from torchgate.worker.simulate.gpu import native
from torchgate.worker.torch_api import patches, tensors

# A stretch that lasts for more steps is another way into the loop.
MAX_SPAN = 2
_PEAKS = "device_memory", CERTAIN_MEMORY
# A function that runs more lines than this in the set-up is no longer followed there.
MAX_EARLY_LINES = 100_000


class Stop(BaseException):
    """Ends the search, past the program's `except Exception`."""


@dataclass
class _Running:
    stretch: Stretch
    frame: int
    meter: Meter | None
    compiled: int
    # What the host had spent when it began, and has since in inner stretches.
    spent: Spent | None


class Tracer:
    """It changes nothing in the loop until its triggers are active."""

    def __init__(
        self,
        meter: Callable[[float], Meter],
        budget: float,
        loop_ended: Callable[[], None],
        compiles: Callable[[], int],
        host: PhaseWork | None,
    ) -> None:
        self.compiles, self.host = compiles, host
        self.meter, self.budget, self.loop_ended = meter, budget, loop_ended
        self.cleanup = cleanup = ExitStack()
        self.step = 0
        self.triggers = Triggers(cleanup, lambda: bool(self.running))
        self.thresholds = Thresholds(self.triggers)
        # Whether later steps are being sampled, and the meter of the one that is running.
        self.is_ahead = False
        self.sample: Meter | None = None
        # The line to jump to in order to end an epoch that has no loader, and whether one is on.
        self.way_out, self.in_epoch = 0, True
        self.refill = cleanup.enter_context(ExitStack())
        # By file, the user's lines that have run since the start.
        self.ran: dict[str, set[int]] = defaultdict(set)
        self.follows_libraries = False
        # The lines of this step, while it learns.
        self.seen: set[Line] = set()
        self.ordinary: set[Line] = set()
        # Those of them that test no remainder. Most of the lines that run are such.
        self.plain: set[Line] = set()
        # Those that compare a counter or a clock.
        self.counting: set[Line] = set()
        # The lines of libraries that run between epochs, each with the epoch that it last followed.
        self.between: dict[Line, int] = {}
        self.stretches: dict[Line, Stretch] = {}
        self.running: list[_Running] = []
        # The stretches that an exception ended in this step, each with the exception's text.
        self.raised: dict[Stretch, str] = {}
        # The id of the frame that holds the outermost loop, and that loop's lines.
        self.loop: tuple[int, range] = 0, range(0)
        self.may_repeat: Callable[[Stretch], bool] = lambda _: True
        self.error: Exception | None = None
        # Whether it has stopped following, and whether a budget was the reason.
        self.is_over = self.is_spent = False
        # Before it learns: how many lines of each function have run, by the id of its code.
        self.heat: Counter[int] = Counter()
        # The bytes of the storages that the running call of `torch.save` has been given.
        self.to_save = 0
        patches.SAVED_LOCATION.wrap(cleanup, self._saving, from_dynamo=True)
        cleanup.enter_context(following.listening(Listener(self._on_event, self._follows)))

    def start_learning(self) -> None:
        self.follows_libraries = self.triggers.is_learning = True
        following.refresh()
        self.thresholds.nest = Nest(_stack())

    def finish_learning(self, ordinary: set[Line], steps: range) -> list[Frame]:
        """Returns the frames that a step ends in, from the outermost loop's inwards."""
        stack, nest = _stack(), self.thresholds.nest
        self.thresholds.finish_learning(steps)
        if nest.outer:
            outer = nest.outer[-1]
            self.triggers.outer_loop = outer.file, outer.body, [e.text for e in outer.targets]
        way_out = nest.way_out()
        self.triggers.finish_learning(steps, nest.steps * bool(way_out))
        self.way_out = way_out if self.triggers.epoch and not self.triggers.epoch.length else 0
        self.ordinary = ordinary | {(f.f_code.co_filename, f.f_lineno) for f in stack}
        self.counting = {(each.file, each.line) for each in self.thresholds.known}
        looping = {(e.file, n) for e in nest.loops for n in (e.node.lineno, e.body.start)}
        self.plain = {
            (file, line)
            for file, line in ordinary - self.counting - looping
            if line not in conditions_in(file)
            and not (
                self.triggers.epoch and _whose(file) == "user" and line in comparisons_in(file)
            )
        }
        for depth, frame in enumerate(stack):
            if lines := loop_statements.outermost(frame.f_code.co_filename, frame.f_lineno):
                self.loop = id(frame), lines
                return list(map(_place, stack[depth:]))
        return list(map(_place, stack))

    def step_ended(self) -> set[Line]:
        """Returns the step's lines, if the tracer is still learning."""
        if not following.is_in_place():
            raise RuntimeError("the program has a trace function of its own")
        self.step = self.triggers.step = self.step + 1
        self.raised.clear()
        if self.host:
            self.host.interrupt()
        if self.running and self.step - self.running[0].stretch.steps[-1] > MAX_SPAN:
            for each in self.running:
                self.ordinary |= each.stretch.lines
                each.stretch.steps.clear()
            self.close_all()
        seen, self.seen = self.seen, set()
        return seen

    def epoch_cost(self, pace: Pace) -> float:
        epoch = self.triggers.epoch
        own = (e for e in self.stretches.values() if e.trigger and e.trigger is epoch)
        return sum(pace.uncounted(each.cost) for each in own)

    def close_all(self, partial: str = "") -> None:
        while self.running:
            if (last := self.running[-1]).meter:
                last.stretch.partial = last.stretch.partial or partial
            self._close(is_whole=not (partial or self.is_over))

    def end(self, partial: str = "") -> None:
        self.is_over = True
        with self.cleanup:
            self.close_all(partial)

    def _follows(self, file: str) -> bool:
        return _whose(file) == "user" or (self.follows_libraries and bool(_whose(file)))

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> bool:
        is_plain = event == "line" and (frame.f_code.co_filename, frame.f_lineno) in self.plain
        if event == "call" or (
            is_plain and not (self.running or self.triggers.shifted or self.thresholds.moved)
        ):
            return False
        try:
            if event == "line":
                return self._on_line(frame)
            if event == "return":
                self._on_return(frame)
            elif event == "exception" and not issubclass(argument[0], StopIteration):
                for each in self.running:
                    if each.frame == id(frame) and each.meter:
                        self.raised[each.stretch] = f"{argument[0].__name__}: {argument[1]}"
        except Exception as error:  # The program must not catch it.
            self.error, self.running = error, []
            self.end()
        return False

    def _on_line(self, frame: FrameType) -> bool:
        """Returns whether the frame's other lines can go unseen."""
        line = file, number = frame.f_code.co_filename, frame.f_lineno
        if is_users := _whose(file) == "user":
            is_new = number not in self.ran[file]
            self.ran[file].add(number)
        if not self.follows_libraries:
            if is_users and is_new:
                self.thresholds.on_line(frame, comparisons_in(file).get(number, ()))
            self.heat[id(frame.f_code)] += 1
            return self.heat[id(frame.f_code)] > MAX_EARLY_LINES
        if self.way_out and self._ends_epoch(frame):
            return self._on_line(frame)
        if self.ordinary:
            self._follow(frame, line)
        else:
            self.seen.add(line)
        if is_users or self.triggers.is_learning or line in self.counting or self._is_new(line):
            self._compare(frame, line)
        conditions = conditions_in(file).get(number, ())
        if (conditions or id(frame) in self.triggers.shifted) and not self.is_over:
            parent = self.running[-1].stretch.trigger if self.running else None
            if self.triggers.on_line(frame, conditions, parent) and not self._is_counting():
                self._open(frame, line)
        return False

    def _is_new(self, line: Line) -> bool:
        """Whether a line runs between two epochs, and has not yet between these two."""
        epoch = self.triggers.epoch
        if not (epoch and self.running and self.running[-1].stretch.trigger is epoch):
            return False
        last, self.between[line] = self.between.get(line), self.triggers.epochs
        known = self.thresholds.known
        return last != self.triggers.epochs or any(
            each in known for each in comparisons_in(line[0]).get(line[1], ())
        )

    def _compare(self, frame: FrameType, line: Line) -> None:
        shifted = self.triggers.shifted.get(id(frame))
        if not (self.is_over or (shifted and line[1] in shifted[0])):
            self.triggers.restore(frame)
            is_fired = self.thresholds.on_line(frame, comparisons_in(line[0]).get(line[1], ()))
            if is_fired and not self._is_counting():
                self._open(frame, line)

    def _ends_epoch(self, frame: FrameType) -> bool:
        """Of a loop without a loader. Returns whether it has jumped out of that."""
        triggers, nest = self.triggers, self.thresholds.nest
        assert nest.inner and triggers.epoch
        if frame.f_code is not nest.inner.code:
            return False
        line, is_inside = frame.f_lineno, self.in_epoch
        if line == nest.inner.node.lineno and is_inside and triggers.ends_epoch:
            triggers.ends_epoch = self.in_epoch = False
            self.thresholds.restore(frame, line=line)
            is_restarted = self.way_out == line and nest.inner.frame != nest.outer[-1].frame
            try:
                if is_restarted:
                    nest.inner.empty(frame, self.refill)
                frame.f_lineno = self.way_out  # type: ignore[misc]
            except (ValueError, AttributeError, TypeError):
                self.refill.close()
                self.in_epoch = True
                return False
            triggers.fire(triggers.epoch)
            if not is_restarted and self.way_out == nest.outer[-1].body.start:
                self.thresholds.next_epoch(frame)
            return True
        if line != nest.inner.node.lineno:
            self.in_epoch = line in nest.inner.body
            if not nest.inner.node.lineno < line < nest.inner.body.start:
                self.refill.close()
        if is_inside and not self.in_epoch:
            triggers.fire(triggers.epoch)
        return False

    def _saving(self, locate: Callable[[Any], str], storage: Any) -> str:
        """`torch.save` asks this of each storage before it reads any."""
        if (place := locate(storage)).startswith("cuda") and native.is_loaded():
            self.to_save += storage.nbytes()
            self._check_budget()
        return place

    def downloading(self, download: Callable[..., Any], wanted: list[Any]) -> Any:
        """torch_xla reads a whole checkpoint from the chip in one call."""
        self.to_save = sum(map(tensors.size, wanted))
        self._check_budget()
        return download(wanted)

    def _check_budget(self) -> None:
        last = self.running[-1] if self.running and self.triggers.is_active else None
        if last and last.meter and (reason := last.meter.reason_to_stop(self.to_save)):
            last.stretch.is_over_budget = True
            self._stop(reason)

    def _stop(self, reason: str) -> None:
        self.is_spent = True
        self.end(reason)
        raise Stop

    def _leave_loop(self) -> None:
        self.end()
        self.loop_ended()

    def _follow(self, frame: FrameType, line: Line) -> None:
        running = self.running
        if id(frame) == self.loop[0] and line[1] not in self.loop[1]:
            return self._leave_loop()
        while running and running[-1].frame == id(frame) and self._is_outside(line):
            self._close()
        if self.sample:
            return None
        if self._is_counting():
            running[-1].stretch.lines.add(line)
            self.to_save = 0
            self._check_budget()
        elif line not in self.ordinary and not any(line in e.stretch.lines for e in running):
            self._open(frame, line)

    def _is_outside(self, line: Line) -> bool:
        return line in self.ordinary or any(line in e.stretch.lines for e in self.running[:-1])

    def _is_counting(self) -> bool:
        return bool(self.running and self.running[-1].meter)

    def _on_return(self, frame: FrameType) -> None:
        self.triggers.restore(frame)
        self.thresholds.restore(frame)
        inner, epoch = self.thresholds.nest.inner, self.triggers.epoch
        if inner and frame.f_code is inner.code:
            self.refill.close()
        if self.way_out and self.in_epoch and inner and epoch and frame.f_code is inner.code:
            self.in_epoch = False
            self.triggers.fire(epoch)
        while self.running and self.running[-1].frame == id(frame):
            self._close()
        if id(frame) == self.loop[0] and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            self._leave_loop()

    def _open(self, frame: FrameType, line: Line) -> None:
        if self.sample:
            return
        if (stretch := self.stretches.get(line)) is None:
            cause = self.triggers.latest
            is_recent = cause and self.step - cause.fired[0] <= cause.delay
            stretch = self.stretches[line] = Stretch(_place(frame), cause if is_recent else None)
            stretch.lines.add(line)
            stretch.is_ahead = self.is_ahead
        is_counted = not stretch.steps or bool(stretch.cost and stretch.steps[0] == self.step)
        if not (is_counted or self.may_repeat(stretch)):
            self._stop("")
        stretch.steps.append(self.step)
        meter = self.meter(self.budget - stretch.seconds) if is_counted else None
        spent = self.host.open() if self.host and self.triggers.is_active else None
        self.running.append(_Running(stretch, id(frame), meter, self.compiles(), spent))

    def _close(self, is_whole: bool = True) -> None:
        ended = self.running.pop()
        if self.host and ended.spent is not None:
            spent = self.host.close(ended.spent)
            for outer in (each.spent for each in self.running if each.spent is not None):
                outer.update(spent)
            if is_whole and ended.stretch.steps:
                ended.stretch.spent.setdefault(ended.stretch.steps[-1], Counter()).update(spent)
        if not self.running:
            ended.stretch.compiles[ended.stretch.steps[-1] if ended.stretch.steps else 0] += (
                self.compiles() - ended.compiled
            )
        if ended.meter:
            stretch = ended.stretch
            run, cost, live = ended.meter.finish()
            stretch.seconds += ended.meter.seconds
            if cost["ops"] or cost["host_syncs"] or live["host_syncs"]:
                stretch.runs.append(run)
                stretch.cost += cost + live
                peaks = {name: max(live.pop(name, 0), stretch.live[name]) for name in _PEAKS}
                stretch.live += live
                stretch.live |= Counter(peaks)


@cache
def _whose(file: str) -> str:
    return "user" if frames.is_user(file) else "library" if frames.library_path(file) else ""


def _stack() -> list[FrameType]:
    return [each for each in following.running() if _whose(each.f_code.co_filename)][::-1]


def _place(frame: FrameType) -> Frame:
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name

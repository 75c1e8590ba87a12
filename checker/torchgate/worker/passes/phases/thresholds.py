"""Comparisons that change their answer later in a run, and a way to be at that step now.

A counter is moved only while its statement, or one round of its loop, runs.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from types import FrameType
from typing import NamedTuple

from torchgate.worker.lines import frames
from torchgate.worker.lines.comparisons import Comparison, Values
from torchgate.worker.lines.operands import Operand, Scope
from torchgate.worker.passes.phases.nest import Loop, Nest
from torchgate.worker.passes.phases.triggers import Trigger, Triggers
from torchgate.worker.simulate import steady_clock
from torchgate.worker.torch_api import loaders

NEVER = 1 << 40
# In place of a counter's number among the operands.
CLOCK = -1
HOUR = 3600


class Counter(NamedTuple):
    """A variable that has `value` when step or epoch 0 begins, and rises by `rate` in each."""

    value: int
    rate: int

    def at(self, step: int) -> int:
        return self.value + step * self.rate


class Threshold(Trigger):
    """Its period is infinite, unless the program moves the threshold on once it is reached."""

    def __init__(self, comparison: Comparison, number: int, counter: Counter, values: Values):
        super().__init__(math.inf)
        self.comparison, self.number, self.counter, self.values = (
            comparison,
            number,
            counter,
            values,
        )
        self.held = comparison.holds(values)
        self.on_epochs = self.restarts = False
        # The step or epoch in which its answer changes. For a clock, the reading at which it does.
        self.due: float = NEVER
        # For a clock: how its margin moves in a second.
        self.slope = 0.0

    def is_due(self, step: int) -> bool:
        return step in self.fired

    def first_due(self, since: int) -> float:
        """An equality is due when its two sides cross."""
        margin, holds = self.comparison.margin, self.comparison.holds
        if self.number == CLOCK:
            seconds = -margin(self.values) / self.slope
            return steady_clock.now() + seconds if seconds > 0 else NEVER

        def has_changed(step: int) -> bool:
            own = tuple(
                self.counter.at(step) if n == self.number else each
                for n, each in enumerate(self.values)
            )
            return holds(own) != self.held or margin(own) * margin(self.values) < 0

        with suppress(ArithmeticError):
            return since + bisect_left(range(since, NEVER), True, key=has_changed)
        return NEVER


class Thresholds:
    def __init__(self, triggers: Triggers) -> None:
        self.triggers, self.nest = triggers, Nest(())
        # While it learns, by step: the values that each comparison, and each loop's counter, had.
        self.seen: dict[Comparison, dict[int, list[tuple[Values, float]]]] = defaultdict(dict)
        self.counted: dict[tuple[Loop, Operand], dict[int, int]] = defaultdict(dict)
        self.in_loaders: set[Comparison] = set()
        # Each comparison's values in the first epoch that tested it, with that epoch.
        self.first: dict[Comparison, tuple[Values, int]] = {}
        self.known: dict[Comparison, Threshold] = {}
        self.counters: dict[Loop, list[tuple[Operand, Counter]]] = defaultdict(list)
        # The step and the epoch that the program is made to see, if not its own.
        self.step: int | None = None
        self.epoch: int | None = None
        # Innermost last: a frame's id, the lines in which the move lasts, and the move.
        self.moved: list[tuple[int, range, Operand, int, int]] = []
        self.seconds_per_step: Callable[[], float] = lambda: 1.0

    def finish_learning(self, steps: range) -> None:
        self.nest.finish_learning(steps)
        for (loop, operand), values in self.counted.items():
            rises = {values.get(b, 0) - values.get(a, 0) for a, b in pairwise(steps)}
            if len(values) == len(steps) and len(rises) == 1 and (rate := rises.pop()) > 0:
                self.counters[loop].append(
                    (operand, Counter(values[steps[0]] - steps[0] * rate, rate))
                )
        for comparison, seen in self.seen.items():
            is_even = len({len(seen.get(step, ())) for step in steps}) == 1
            if is_even and (found := _counting(comparison, [seen[n][0] for n in steps], steps[-1])):
                found.due = found.first_due(steps[-1])
                if found.due < NEVER:
                    self.known[comparison] = found

    @property
    def has_one_in_a_loader(self) -> bool:
        return not self.in_loaders.isdisjoint(self.known)

    def when(self, threshold: Threshold) -> int:
        """The step in which it is due."""
        if threshold.number == CLOCK:
            left = (threshold.due - steady_clock.now()) / self.seconds_per_step()
            return max(self.triggers.step + math.ceil(left), 0)
        epoch = self.triggers.epoch
        return round(threshold.due * (epoch.period if epoch and threshold.on_epochs else 1))

    def may_count_epochs(self) -> bool:
        """Whether one more epoch could show that a comparison has a counter of them."""
        epochs = self.triggers.epochs
        return any(
            since == epochs > 0 and epochs in values and max(values) > epochs + 1
            for comparison, (values, since) in self.first.items()
            if comparison not in self.known
        )

    def on_line(self, frame: FrameType, comparisons: Sequence[Comparison]) -> bool:
        """Returns whether a comparison fires whose work stands on this same line."""
        loop = self.nest.by_line.get((frame.f_code.co_filename, frame.f_lineno))
        if not (loop or comparisons or (self.moved and self.moved[-1][0] == id(frame))):
            return False
        with closing(Scope(frame)) as scope:
            self.restore(frame, scope, frame.f_lineno)
            if loop and loop.begins_round(frame):
                self.begin_round(loop, scope)
            # Each is read in its turn, since the one before may have moved its counter.
            read = ((each, each.read(scope)) for each in comparisons if each.line == frame.f_lineno)
            fired = [each for each, values in read if values and self._test(each, values, scope)]
        return any(each.is_inline for each in fired)

    def restore(self, frame: FrameType, scope: Scope | None = None, line: int = 0) -> None:
        """A counter that the program has set back in the meantime is left alone."""
        while self.moved and self.moved[-1][0] == id(frame) and line not in self.moved[-1][1]:
            _, _, operand, value, amount = self.moved.pop()
            with suppress(Exception):
                if operand.read(scope := scope or Scope(frame)) >= value:
                    operand.add(scope, -amount)

    def next_epoch(self, frame: FrameType) -> None:
        """A jump to the top of the outer loop's body leaves its variables as they were."""
        outer = self.nest.outer[-1]
        with closing(Scope(frame)) as scope:
            self.restore(frame, scope)
            for operand in outer.targets:
                if _whole(operand, scope) is not None:
                    operand.add(scope, 1)

    def begin_round(self, loop: Loop, scope: Scope) -> None:
        step = self.triggers.step
        if self.triggers.is_learning:
            loop.rounds[step] += 1
            for operand in loop.counters if loop.is_users else ():
                if (value := _whole(operand, scope)) is not None:
                    self.counted[loop, operand].setdefault(step, value)
        elif self.epoch is not None and loop.is_users and [loop] == self.nest.outer[-1:]:
            for operand in loop.targets:
                if (value := _whole(operand, scope)) is not None:
                    self._move(operand, scope, loop.body, value, self.epoch - self.triggers.epochs)
        elif self.step is not None and loop is self.nest.inner:
            for operand, counter in self.counters[loop]:
                if (value := _whole(operand, scope)) is not None:
                    restarts = value < counter.at(step) or (
                        self.nest.outer and operand in loop.targets
                    )
                    steps = self.step % (self.nest.steps or NEVER) if restarts else self.step
                    self._move_to(counter, steps, operand, scope, loop.body, value)

    def _test(self, comparison: Comparison, values: Values, scope: Scope) -> bool:
        triggers, step = self.triggers, self.triggers.step
        if triggers.is_learning:
            self.seen[comparison].setdefault(step, []).append((values, _now(values)))
            if loaders.is_preparing() and frames.is_user(comparison.file):
                self.in_loaders.add(comparison)
        if (own := self.known.get(comparison) or self._on_epochs(comparison, values)) is None:
            return False
        seen = triggers.epochs if own.on_epochs else step
        if own.number != CLOCK:
            own.restarts |= values[own.number] < own.counter.at(seen)
            wanted = self.epoch if own.on_epochs else self.step
            # A library's counter may be an index, so it stays until its threshold is crossed.
            if wanted is not None and (frames.is_user(comparison.file) or wanted >= own.due):
                # Work that the program repeats is held off, like any other phase.
                seen = wanted if own.period == math.inf and not own.restarts else 0
                operand, value = comparison.operands[own.number], int(values[own.number])
                self._move_to(own.counter, seen, operand, scope, comparison.whole, value)
                values = comparison.read(scope) or values
        if comparison.holds(values) != own.held:
            if is_new := not own.fired or own.period < math.inf:
                triggers.fire(own)
            return is_new
        if own.fired and own.period == math.inf and _has_moved_on(own, values):
            own.values, due = values, own.due
            period = own.first_due(seen) - due
            if own.number == CLOCK:
                period = (period + due - steady_clock.now()) / self.seconds_per_step() + 1
            elif own.on_epochs and triggers.epoch:
                period *= triggers.epoch.period
            own.period = round(period) if period < NEVER / 2 else math.inf
        return False

    def _on_epochs(self, comparison: Comparison, values: Values) -> Threshold | None:
        """An operand counts epochs if it is the outer loop's variable, or has risen with them."""
        epochs = self.triggers.epochs
        earlier, since = self.first.setdefault(comparison, (values, epochs))
        if not epochs or comparison.called:
            return None
        outer = self.nest.outer[-1] if self.nest.outer else None
        is_inside = outer and outer.file == comparison.file and comparison.line in outer.body
        own = [each.text for each in outer.targets] if outer and is_inside else []
        rises = [b - a for a, b in zip(earlier, values, strict=True)]
        numbers = [n for n, each in enumerate(comparison.operands) if each.text in own]
        if not numbers and epochs > since and sum(map(bool, rises)) == 1:
            numbers = [n for n, rise in enumerate(rises) if rise == epochs - since]
        if not numbers or type(earlier[numbers[0]]) is not int:
            return None
        counter = Counter(int(earlier[numbers[0]]) - since, 1)
        found = self.known[comparison] = Threshold(comparison, numbers[0], counter, earlier)
        found.on_epochs, found.due = True, found.first_due(since)
        return found

    def _move_to(
        self, counter: Counter, step: int, operand: Operand, scope: Scope, lines: range, value: int
    ) -> None:
        """By whole steps, so that a counter which rises within a step keeps its place in it."""
        steps = -((value - counter.at(step)) // counter.rate)
        self._move(operand, scope, lines, value, steps * counter.rate)

    def _move(self, operand: Operand, scope: Scope, lines: range, value: int, amount: int) -> None:
        if amount and operand.add(scope, amount):
            self.moved.append((id(scope.frame), lines, operand, value + amount, amount))


def _now(values: Values) -> float:
    """Reading the clock has a step estimated, which whole numbers do not need."""
    return 0 if all(type(each) is int for each in values) else steady_clock.now()


def _whole(operand: Operand, scope: Scope) -> int | None:
    with suppress(Exception):
        if type(value := operand.read(scope)) is int:
            return value
    return None


def _has_moved_on(threshold: Threshold, values: Values) -> bool:
    """Whether the program has changed what the counter is compared with."""
    pairs = enumerate(zip(threshold.values, values, strict=True))
    return any(a != b for number, (a, b) in pairs if number != threshold.number)


def _counting(
    comparison: Comparison, seen: Sequence[tuple[Values, float]], step: int
) -> Threshold | None:
    """If one operand rises evenly or with the clock, and the others stay as they are."""
    last = seen[-1][0]
    if len({comparison.holds(values) for values, _ in seen}) > 1:
        return None
    rises = {tuple(b - a for a, b in zip(x[0], y[0], strict=True)) for x, y in pairwise(seen)}
    moving = [number for number, each in enumerate(next(iter(rises))) if each]
    if len(moving) != 1:
        return None
    (number,), rate = moving, next(iter(rises))[moving[0]]
    if type(last[number]) is int and not comparison.called:
        counter = Counter(int(last[number] - step * rate), int(rate))
        return (
            Threshold(comparison, number, counter, last) if len(rises) == 1 and rate > 0 else None
        )
    (first, began), ended = seen[0], seen[-1][1]
    if ended <= began or not math.isclose(
        last[number] - first[number], ended - began, rel_tol=0.01
    ):
        return None
    found = Threshold(comparison, CLOCK, Counter(0, 1), last)
    # The steps are too short to give the slope as exactly as a jump of minutes needs it.
    later = tuple(each + HOUR * (n == number) for n, each in enumerate(last))
    found.slope = (comparison.margin(later) - comparison.margin(last)) / HOUR
    return found if found.slope else None

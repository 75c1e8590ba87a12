"""What sets a phase off: a condition on the step's number, or the end of an epoch.

Each is made to fire once, so that the loop need not run for thousands of steps.
"""

from __future__ import annotations

import math
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import pairwise
from types import FrameType
from typing import Any

from torchgate.model.phases import MIN_PERIOD
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.lines.operands import Operand, Scope
from torchgate.worker.lines.remainders import Condition
from torchgate.worker.torch_api import names, patches

Values = tuple[int, ...]


class Trigger:
    # How many steps later its phase may begin, as when it sets a flag that the next step reads.
    delay = 1

    def __init__(self, period: float, parent: Trigger | None = None) -> None:
        self.period = period
        # The trigger of the phase in which alone it is tested.
        self.parent = parent
        self.is_tried = False
        # The steps in which it fired, by itself or not.
        self.fired: list[int] = []

    def is_due(self, step: int) -> bool:
        """Whether it fires in this step of a loop that is left alone."""
        raise NotImplementedError


class Epoch(Trigger):
    # A loader that wraps another may hold a batch ahead.
    delay = 2

    def __init__(self, length: int, left: int, per_step: int, step: int) -> None:
        super().__init__(math.ceil(length / per_step))
        self.length = length
        self.first = step + 1 + left // per_step

    def is_due(self, step: int) -> bool:
        return step >= self.first and (step - self.first) % self.period == 0


class Remainder(Trigger):
    """A condition whose dividend has one operand that counts the steps."""

    def __init__(
        self,
        condition: Condition,
        counter: int,
        rate: int,
        seen: Sequence[Values],
        step: int,
        parent: Trigger | None = None,
    ) -> None:
        """`seen` holds the operands' values each time that `step` tested it."""
        self.condition, self.counter, self.rate = condition, counter, rate
        self.seen, self.step = set(seen), step
        first = condition.division(seen[0])
        rise = condition.division(self.moved(seen[0], rate)).dividend - first.dividend
        period = first.divisor // math.gcd(rise, first.divisor)
        times = len({self.distance(each, rate) for each in self.seen} - {None})
        own = period / times if times else math.inf
        if parent and times:
            own = math.lcm(round(own), round(parent.period))
        super().__init__(own, parent)

    def is_due(self, step: int) -> bool:
        moved = (self.moved(each, (step - self.step) * self.rate) for each in self.seen)
        is_tested = self.parent is None or self.parent.is_due(step)
        return is_tested and any(self.condition.division(each).holds for each in moved)

    def value_in(self, step: int) -> int:
        return min(each[self.counter] for each in self.seen) + (step - self.step) * self.rate

    def moved(self, values: Values, amount: int) -> Values:
        return _moved(values, self.counter, amount)

    def like(self, values: Values, counter: int) -> list[Values]:
        """What another condition sees in one step, if its counter moves as this one does."""
        own = sorted(each[self.counter] for each in self.seen)
        return [_moved(values, counter, each - own[0]) for each in own]

    def distance(self, values: Values, stride: int) -> int | None:
        """How far the counter must move, in whole strides, until the condition holds."""
        dividend, divisor, remainder = self.condition.division(values)
        rise = self.condition.division(self.moved(values, stride)).dividend - dividend
        common = math.gcd(rise, divisor)
        period = divisor // common
        strides = (remainder - dividend) // common * pow(rise // common, -1, period) % period
        is_found = self.condition.division(self.moved(values, strides * stride)).holds
        return strides * stride if is_found else None


class EpochRemainder(Remainder):
    """A condition on the epoch's number. It is tested in every step, or between epochs."""

    def __init__(
        self, condition: Condition, counter: int, values: Values, epoch: Epoch, is_between: bool
    ) -> None:
        super().__init__(condition, counter, 1, [values], 0)
        self.period *= epoch.period
        self.epoch, self.parent = epoch, epoch if is_between else None

    def is_due(self, step: int) -> bool:
        return self.epoch.is_due(step)


class Triggers:
    """Learns from a few steps what counts them. From then on, it decides when each first fires."""

    def __init__(self, cleanup: ExitStack, in_phase: Callable[[], bool]) -> None:
        self.in_phase = in_phase
        self.step = 0
        self.is_learning = False
        # Until the watched steps are over, no counter is moved.
        self.is_active = False
        self.thread = threading.get_ident()
        # While it learns, by step: each condition's values, and each loader's length and position.
        self.values: dict[Condition, dict[int, list[Values]]] = defaultdict(dict)
        self.batches: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        # By a loader's length: the user's lines that take its batches.
        self.taken_at: dict[int, Stack] = {}
        self.on_device: dict[int, int] = defaultdict(int)
        self.remainders: dict[Condition, Remainder | None] = {}
        # Every condition that has a counter of steps, whatever its period.
        self.counters: list[Remainder] = []
        self.epoch: Epoch | None = None
        # The file, lines and variables of the loop over epochs.
        self.outer_loop: tuple[str, range, list[str]] = "", range(0), []
        # The values of each condition that has no trigger, when it was last tested, and the step.
        self.idle: dict[Condition, tuple[Values, int]] = {}
        # Whether no condition of a phase may hold.
        self.is_holding = False
        # Whether the epoch is still to be ended for the triggers that are armed.
        self.ends_epoch = False
        self.armed: set[Trigger] = set()
        # The one that most recently fired for the first time.
        self.latest: Trigger | None = None
        # By the frame's id: the lines that it is in, and what has been added to which operand.
        self.shifted: dict[int, tuple[range, Operand | None, int]] = {}
        patches.NEXT_BATCH.wrap(cleanup, self._next_batch, from_dynamo=True)
        patches.XLA_NEXT_BATCH.wrap_on_import(cleanup, self._next_on_device)

    @property
    def epochs(self) -> int:
        """How many have ended."""
        return len(self.epoch.fired) if self.epoch else 0

    @property
    def known(self) -> list[Trigger]:
        return [each for each in (*self.remainders.values(), self.epoch) if each]

    def finish_learning(self, steps: range, in_epoch: int) -> None:
        """`in_epoch` is the length of a loop that can be ended, for a script without a loader."""
        self.is_learning = False
        for (_, length), taken in self.batches.items():
            rates = {taken.get(step, 0) - taken.get(step - 1, 0) for step in steps[1:]}
            if len(rates) == 1 and (rate := rates.pop()) > 0 and not self.epoch:
                self.epoch = Epoch(length, length - taken[steps[-1]], rate, steps[-1])
        if in_epoch and not self.epoch:
            self.epoch = Epoch(0, max(in_epoch - steps[-1] - 1, 0), 1, steps[-1])
            self.epoch.period = in_epoch
        for condition, seen in self.values.items():
            if not all(step in seen for step in steps):
                continue
            trigger = _counting(condition, [seen[n] for n in steps], steps)
            self.counters += filter(None, [trigger])
            if not (trigger or condition.division(values := seen[steps[-1]][0]).holds):
                trigger = self._on_epochs(condition, values, is_between=False)
                self.idle |= {} if trigger else {condition: (values, self.step)}
            self.remainders[condition] = trigger if _is_rare(trigger) else None

    def arm_next(self, with_epoch: bool = True) -> bool:
        """Arm the triggers of the shortest period. The epoch's go last, as it may end the loop."""
        waiting = [each for each in self.known if not each.is_tried and each not in self.armed]
        ending = [each for each in waiting if self.epoch and self.epoch in (each, each.parent)]
        waiting = [each for each in waiting if each not in ending] or ending * with_epoch
        shortest = min((each.period for each in waiting), default=0)
        return self.arm({each for each in waiting if each.period == shortest})

    def arm(self, triggers: set[Trigger]) -> bool:
        self.armed = triggers
        for each in list(self.armed):
            while each := each.parent:  # type: ignore[assignment]
                self.armed.add(each)
        self.ends_epoch = self.epoch in self.armed
        return bool(self.armed)

    def disarm(self) -> None:
        """A trigger that could not be made to fire is not armed again."""
        for each in self.armed:
            each.is_tried = True
        self.armed, self.ends_epoch = set(), False

    def on_line(self, frame: FrameType, conditions: Sequence[Condition], parent: Any) -> bool:
        """Returns whether a condition fires whose work stands on this same line."""
        shifted = self.shifted.get(id(frame))
        if shifted and frame.f_lineno in shifted[0]:
            return False
        with closing(Scope(frame)) as scope:
            self.restore(frame, scope)
            return self._test(frame, scope, conditions, parent)

    def _test(
        self, frame: FrameType, scope: Scope, conditions: Sequence[Condition], parent: Any
    ) -> bool:
        tested = [(each, values) for each in conditions if (values := each.read(scope))]
        if not tested:
            return False
        lines = tested[0][0].lines
        self.shifted[id(frame)] = lines, None, 0
        if self.is_learning:
            for condition, values in tested:
                self.values[condition].setdefault(self.step, []).append(values)
            return False
        own = [(found, v) for each, v in tested if (found := self._remainder(each, v, parent))]
        forced = None
        for trigger, values in sorted(own, key=lambda each: each[0] not in self.armed):
            if not self.is_active or (amount := self._shift(trigger, values)) is None:
                continue
            condition, division = trigger.condition, trigger.condition.division(values)
            moves = [(condition.operands[trigger.counter], amount)]
            if trigger in self.armed and condition.divisor and not division.remainder:
                # For a counter that cannot be assigned, such as a length.
                moves.append((condition.divisor, 1 - division.divisor))
            if move := next((each for each in moves if each[0].add(scope, each[1])), None):
                self.shifted[id(frame)] = lines, *move
                forced = trigger if trigger in self.armed else None
            break
        fired = [
            each
            for each, values in own
            if each is forced or each.condition.division(each.condition.read(scope) or values).holds
        ]
        for trigger in fired:
            self.fire(trigger)
        return any(each.condition.is_inline for each in fired)

    def restore(self, frame: FrameType, scope: Scope | None = None) -> None:
        """A counter is moved only while its condition is evaluated."""
        _, operand, amount = self.shifted.pop(id(frame), (None, None, 0))
        if operand:
            operand.add(scope or Scope(frame), -amount)

    def _shift(self, trigger: Remainder, values: Values) -> int | None:
        """Return how far to move a counter, so that only armed triggers fire."""
        if trigger in self.armed:
            has_fired = trigger.fired[-1:] == [self.step]
            is_retested = len(trigger.seen) == 1
            return trigger.distance(values, 1) if is_retested or not has_fired else None
        is_held = not trigger.is_tried or (self.is_holding and trigger.period >= MIN_PERIOD)
        if not (is_held and trigger.condition.division(values).holds):
            return None
        return 1

    def _remainder(self, condition: Condition, values: Values, parent: Any) -> Remainder | None:
        """In a phase, an operand that agrees with a known counter counts the steps too."""
        if condition not in self.remainders:
            # A counter may have started again with the epoch.
            steps = [self.step - n for n in (0, *(self.epoch.fired[-1:] if self.epoch else ()))]
            found = (
                Remainder(
                    condition, number, known.rate, known.like(values, number), self.step, parent
                )
                for number in (condition.in_dividend if parent else ())
                for known in self.counters
                if any(abs(values[number] - known.value_in(n)) <= known.rate for n in steps)
            )
            is_between = self.epoch and self.epoch.fired and parent in (None, self.epoch)
            nested = self._on_epochs(condition, values, True) if is_between else None
            nested = nested or next(filter(_is_rare, found), None)
            self.remainders[condition] = nested
            if nested and parent and nested.period == parent.period:
                self.armed.add(nested)
            if isinstance(nested, EpochRemainder):
                self.idle[condition] = values, self.step
        elif condition in self.idle and self.epochs:
            self._revise(condition, values)
        return self.remainders[condition]

    def _revise(self, condition: Condition, values: Values) -> None:
        """A counter of epochs has risen by one after an epoch's end, and stays so within a step."""
        earlier, step = self.idle[condition]
        rises = [b - a for a, b in zip(earlier, values, strict=True)]
        if self.remainders[condition]:
            if step == self.step and any(rises):
                self.remainders[condition] = None
                del self.idle[condition]
        elif self.epoch and sorted(rises)[-2:] in ([1], [0, 1]) and min(rises) >= 0:
            if (number := rises.index(1)) in condition.in_dividend:
                trigger = EpochRemainder(condition, number, values, self.epoch, False)
                self.remainders[condition] = trigger if _is_rare(trigger) else None
            del self.idle[condition]

    def _on_epochs(
        self, condition: Condition, values: Values, is_between: bool
    ) -> Remainder | None:
        """Its operand is the outer loop's variable or, at the first epoch's end, is 0 or 1."""
        file, lines, variables = self.outer_loop
        own = variables if condition.file == file and condition.line in lines else ()
        for number in condition.in_dividend:
            is_first = is_between and self.epochs == 1 and values[number] in (0, 1)
            if self.epoch and (is_first or condition.operands[number].text in own):
                trigger = EpochRemainder(condition, number, values, self.epoch, is_between)
                return trigger if _is_rare(trigger) else None
        return None

    def fire(self, trigger: Trigger) -> None:
        if not trigger.fired:
            self.latest = trigger
        trigger.is_tried = True
        trigger.fired.append(self.step)

    def _next_batch(self, next_batch: Callable[[Any], Any], iterator: Any) -> Any:
        return self._take(partial(next_batch, iterator), iterator, len, names.batches_taken)

    def _next_on_device(self, next_item: Callable[..., Any], loader: Any, device: Any) -> Any:
        """torch_xla's loader reads the DataLoader ahead, on another thread."""

        def take() -> Any:
            if (item := next_item(loader, device)) is None:
                raise StopIteration
            return item

        self.on_device[id(loader)] += 1
        try:
            return self._take(
                take, loader, names.xla_batches, lambda _: self.on_device[id(loader)] - 1
            )
        except StopIteration:
            del self.on_device[id(loader)]
            return loader.close()

    def _take(
        self,
        take: Callable[[], Any],
        iterator: Any,
        length_of: Callable[[Any], int],
        taken: Callable[[Any], int],
    ) -> Any:
        length = 0
        if threading.get_ident() == self.thread and not self.in_phase():
            with suppress(TypeError, NotImplementedError):
                length = length_of(iterator)
        if length and self.is_learning:
            self.batches[id(iterator), length][self.step] = taken(iterator) + 1
            self.taken_at[length] = frames.user_stack(sys._getframe())
        epoch = self.epoch if self.epoch and self.epoch.length == length > 0 else None
        try:
            if epoch and self.ends_epoch:
                raise StopIteration
            return take()
        except StopIteration:
            if epoch:
                self.ends_epoch = False
                self.fire(epoch)
            raise


def _counting(condition: Condition, seen: Sequence[list[Values]], steps: range) -> Remainder | None:
    """The trigger, if one operand of its dividend rises evenly and the others stay as they are."""
    if len({len(each) for each in seen}) > 1:
        return None
    rises = {
        tuple(b - a for a, b in zip(before, after, strict=True))
        for earlier, later in pairwise(seen)
        for before, after in zip(earlier, later, strict=True)
    }
    rise = rises.pop()
    moving = [number for number, each in enumerate(rise) if each]
    if rises or len(moving) != 1 or moving[0] not in condition.in_dividend or sum(rise) < 0:
        return None
    return Remainder(condition, moving[0], sum(rise), seen[-1], steps[-1])


def _is_rare(trigger: Trigger | None) -> bool:
    """Whether it fires at all, and not in every step."""
    return trigger is not None and 1 < trigger.period < math.inf


def _moved(values: Values, counter: int, amount: int) -> Values:
    return tuple(each + amount * (n == counter) for n, each in enumerate(values))

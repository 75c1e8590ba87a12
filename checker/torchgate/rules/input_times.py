"""Compares a step with its input on two sides, and says when to measure the input again.

input-bound fails if the chip's wait adds over 5% and 0.5 ms to a step. The base is used if there is
one, and a rise in doubt is measured up to five times, with both sides in turns. CPU time may rise
by 10% first, or double on another machine class than the baseline's. The rise must also show beside
the reference loop. Otherwise it is inconclusive. While the chip waits as long as before, a shorter
step is no improvement.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from torchgate.estimate.waiting import input_time, step_with_input
from torchgate.model.baseline import Baseline, InputCost
from torchgate.model.policy import Settings, Tolerance
from torchgate.model.sizes import LEAST_INPUT, samples_ratio
from torchgate.model.snapshot import Result
from torchgate.rules.weights import STEP_TIME

RULE = "input-bound"
TOLERANCE = Tolerance(0.05, LEAST_INPUT / 2)
# How much CPU time may rise by itself: after several rounds, after one, and on another machine.
NOISE, UNCONFIRMED_NOISE, OTHER_MACHINE = 1.1, 1.5, 2.0
ROUNDS_TO_STORE, MAX_ROUNDS = 3, 5


@dataclass(frozen=True)
class Side:
    step: float
    rounds: Sequence[InputCost]

    @property
    def best(self) -> InputCost:
        """Interference only ever adds time."""
        return min(self.rounds, key=lambda each: (step_with_input(self.step, each), each.loading))

    @property
    def total(self) -> float:
        return step_with_input(self.step, self.best)

    @property
    def waits(self) -> bool:
        return TOLERANCE.exceeded(self.step, self.total)

    def times(self, ratio: float) -> Side:
        """For so many times the samples."""
        names = "host", "host_sleep", "slack", "loading", "loading_sleep"
        rounds = [replace(e, **{n: getattr(e, n) * ratio for n in names}) for e in self.rounds]
        return Side(self.step * ratio, rounds)


@dataclass(frozen=True)
class Outcome:
    state: Literal["same", "slower", "faster", "unclear"]
    # The earlier one is scaled to the later one's samples.
    old: Side
    new: Side
    # The later machine's time for the reference loop, over the earlier one's.
    machine: float

    @property
    def is_shorter(self) -> bool:
        return self.new.total * NOISE < self.old.total


def side_of(result: Result | None) -> Side | None:
    return Side(result.cost[STEP_TIME], result.input.rounds) if result and result.input else None


def paired(result: Result, settings: Settings) -> Outcome | None:
    base = result.base.result if result.base else None
    old, new = side_of(base), side_of(result)
    if not (base and old and new):
        return None
    return compare(old, new, samples_ratio(base.cost, result.cost), settings)


def stored(result: Result, baseline: Baseline | None, settings: Settings) -> Outcome | None:
    new = side_of(result)
    if not (new and baseline and baseline.input and STEP_TIME in baseline.cost):
        return None
    old = Side(baseline.cost[STEP_TIME], [baseline.input])
    return compare(old, new, samples_ratio(baseline.cost, result.cost), settings)


def deciding(result: Result, baseline: Baseline | None, settings: Settings) -> Outcome | None:
    """With the base if there is one, or else with the baseline."""
    return paired(result, settings) or stored(result, baseline, settings)


def compare(old: Side, new: Side, samples: float, settings: Settings) -> Outcome:
    """A slowdown must show both in CPU time and in its ratio to the reference loop."""
    old, tolerance = old.times(samples), settings.tolerance(RULE) or TOLERANCE
    references = [statistics.median(each.reference for each in s.rounds) for s in (old, new)]
    machine = references[1] / references[0] if all(references) else 1.0
    noise = NOISE if new.rounds[1:] else UNCONFIRMED_NOISE
    if old.best.machine not in ("", new.best.machine):
        noise = OTHER_MACHINE
    if _waits_longer(old, new, noise * max(machine, 1), tolerance):
        return Outcome("slower", old, new, machine)
    if _waits_longer(old, new, NOISE * min(machine, 1) ** 0.5, tolerance):
        return Outcome("unclear", old, new, machine)
    is_faster = _waits_longer(new, old, max(noise, UNCONFIRMED_NOISE) / min(machine, 1), tolerance)
    return Outcome("faster" if is_faster else "same", old, new, machine)


def _waits_longer(old: Side, new: Side, noise: float, tolerance: Tolerance) -> bool:
    """Even if `noise` is all that has raised its CPU time. Workers and sleeps are exact."""
    before, after = old.best, new.best
    if not input_time(before):  # It may have been just too short to count.
        before = replace(before, host=LEAST_INPUT, slack=after.slack)
        old = Side(old.step, [before])
    least = replace(
        after,
        host=max(after.host / noise, min(after.host, before.host)),
        loading=max(after.loading / noise, min(after.loading, before.loading)),
    )
    total, allowance = step_with_input(new.step, least), tolerance.allowance(old.total)
    return min(total - old.total, total - new.step - (old.total - old.step)) > allowance


def wants_round(result: Result, baseline: Baseline | None, settings: Settings, store: bool) -> bool:
    """`store` says that this input may become a baseline."""
    new = side_of(result)
    if new is None or settings.severity(RULE) == "ignore":
        return False
    rounds, outcome = len(new.rounds), deciding(result, baseline, settings)
    if (
        store
        and new.waits
        and rounds < ROUNDS_TO_STORE
        and not (outcome and outcome.state == "same")
    ):
        return True
    if outcome is None or outcome.state in ("same", "faster"):
        return False
    is_plain = _waits_longer(outcome.old, new, OTHER_MACHINE * max(outcome.machine, 1), TOLERANCE)
    return rounds < (2 if is_plain else MAX_ROUNDS)

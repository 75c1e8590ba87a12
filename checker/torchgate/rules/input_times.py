"""Compares a step with its input on two sides, and says when to measure the input again.

input-bound fails if the chip's wait adds over 5% and 0.5 ms to a step. The base is used if there is
one. A baseline or a rise is measured twelve times, and a rise of over half at most five, with both
sides in turns and on a quiet core. Each sample keeps its least time. CPU time may rise by 10%
first, or double on another machine class than the baseline's. The rise must also show beside the
reference loop. Otherwise it is inconclusive. In phases, CPU time may double. While the chip waits
as long as before, a shorter step is no improvement. A step that takes work over from the host may
grow, if the job gets faster.
"""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from torchgate.estimate.waiting import (
    host_wait,
    input_time,
    loading_time,
    ordinary_input_time,
    periodic_wait,
    step_with_input,
)
from torchgate.model.baseline import Baseline, InputCost
from torchgate.model.policy import Settings, Tolerance
from torchgate.model.sizes import LEAST_INPUT, PERIODIC_INPUT, samples_ratio
from torchgate.model.snapshot import Result
from torchgate.rules.weights import STEP_TIME

RULE = "input-bound"
TOLERANCE = Tolerance(0.05, LEAST_INPUT / 2)
# How much CPU time may rise by itself: after several rounds, after one, and on another machine.
NOISE, UNCONFIRMED_NOISE, OTHER_MACHINE = 1.1, 1.5, 2.0
# The same in phases and later stages, which no further round measures.
PERIODIC_NOISE = 2.0
# A baseline and a narrow failure both have the most, since more rounds find a shorter time.
ROUNDS, MAX_ROUNDS = 5, 12


@dataclass(frozen=True)
class Side:
    step: float
    cost: InputCost
    rounds: int = 1

    @property
    def total(self) -> float:
        return step_with_input(self.step, self.cost)

    @property
    def waits(self) -> bool:
        return TOLERANCE.exceeded(self.step, self.total)

    @property
    def is_held_by_workers(self) -> bool:
        return loading_time(self.cost) > self.step + host_wait(self.cost)

    @property
    def waits_in_phases(self) -> bool:
        """Whether those, and later stages, have most of the wait."""
        return periodic_wait(self.cost) > (self.total - self.step) / 2

    @property
    def lacks_workers(self) -> bool:
        """Whether a loader without any has most of the main thread's work."""
        return bool(self.cost.batches and not self.cost.workers)

    def without_phases(self) -> Side:
        return replace(self, cost=replace(self.cost, periodic=0, periodic_sleep=0))

    def times(self, ratio: float, later: Side) -> Side:
        """For so many times the samples."""
        names = "host", "host_sleep", "slack", "loading", "loading_sleep"
        # A phase comes after as many steps as before, or after as many samples.
        seen = periodic_wait(later.cost) / (periodic_wait(self.cost) or math.inf)
        periodic = statistics.median((1, seen, ratio))
        factors = dict.fromkeys(names, ratio) | dict.fromkeys(PERIODIC_INPUT, periodic)
        scaled = {name: getattr(self.cost, name) * n for name, n in factors.items()}
        return Side(self.step * ratio, replace(self.cost, **scaled))


@dataclass(frozen=True)
class Outcome:
    state: Literal["same", "slower", "faster", "unclear"]
    # The earlier one is scaled to the later one's samples.
    old: Side
    new: Side
    # The later machine's time for the reference loop, over the earlier one's.
    machine: float
    # Whether it is faster, and the host has shed more work than the step has gained.
    is_moved_to_chip: bool = False

    @property
    def is_shorter(self) -> bool:
        return self.new.total * NOISE < self.old.total

    def totals(self, old_step: float) -> tuple[float, float]:
        """Both steps with their waits. Inputs that may differ only by noise are taken to be one."""
        old, new = self.old, self.new
        # A smaller batch has a shorter wait, which may now be too short to count.
        has_waited = old.total > (1 + TOLERANCE.relative) * old.step
        if self.state in ("slower", "faster"):
            wait = (old.total - old.step) * has_waited
            return old_step + wait, new.total if new.waits else new.step
        if new.waits or (has_waited and not input_time(new.cost)):
            cost = new.cost if new.waits else old.cost
            return step_with_input(old_step, cost), step_with_input(new.step, cost)
        return old_step, new.step


def side_of(result: Result | None) -> Side | None:
    if not (result and result.input):
        return None
    return Side(result.cost[STEP_TIME], result.input.cost, result.input.rounds)


def paired(result: Result, settings: Settings) -> Outcome | None:
    base = result.base.result if result.base else None
    old, new = side_of(base), side_of(result)
    if not (base and old and new):
        return None
    if not (base.phases and result.phases):
        old, new = old.without_phases(), new.without_phases()
    return compare(old, new, samples_ratio(base.cost, result.cost), settings)


def stored(result: Result, baseline: Baseline | None, settings: Settings) -> Outcome | None:
    new = side_of(result)
    if not (new and baseline and baseline.input and STEP_TIME in baseline.cost):
        return None
    old = Side(baseline.cost[STEP_TIME], baseline.input)
    if not (baseline.phases and result.phases):
        old, new = old.without_phases(), new.without_phases()
    return compare(old, new, samples_ratio(baseline.cost, result.cost), settings)


def deciding(result: Result, baseline: Baseline | None, settings: Settings) -> Outcome | None:
    """With the base if there is one, or else with the baseline."""
    return paired(result, settings) or stored(result, baseline, settings)


def compare(old: Side, new: Side, samples: float, settings: Settings) -> Outcome:
    """A slowdown must show both in CPU time and in its ratio to the reference loop."""
    old, tolerance = old.times(samples, new), settings.tolerance(RULE) or TOLERANCE
    # An earlier input of 0 may have been just too short to count.
    longer = partial(_waits_longer, tolerance=tolerance, unseen=LEAST_INPUT * max(samples, 1))
    references = old.cost.reference, new.cost.reference
    machine = references[1] / references[0] if all(references) else 1.0
    noise = NOISE if new.rounds > 1 else UNCONFIRMED_NOISE
    if old.cost.machine not in ("", new.cost.machine):
        noise = OTHER_MACHINE
    if longer(old, new, noise * max(machine, 1)):
        return Outcome("slower", old, new, machine)
    if longer(old, new, NOISE * min(machine, 1) ** 0.5):
        return Outcome("unclear", old, new, machine)
    is_faster = _waits_longer(new, old, max(noise, UNCONFIRMED_NOISE) / min(machine, 1), tolerance)
    is_moved = _is_moved(old, new, noise / min(machine, 1), tolerance)
    return Outcome("faster" if is_faster else "same", old, new, machine, is_moved)


def _is_moved(old: Side, new: Side, noise: float, tolerance: Tolerance) -> bool:
    is_repaid = new.step - old.step < _cpu(old) / noise - _cpu(new)
    return is_repaid and _waits_longer(new, old, noise, tolerance)


def _cpu(side: Side) -> float:
    return side.cost.host + side.cost.loading


def _waits_longer(
    old: Side, new: Side, noise: float, tolerance: Tolerance, unseen: float = LEAST_INPUT
) -> bool:
    """The absolute tolerance is for the noise of short inputs, so `NOISE` is not added to it."""
    if not ordinary_input_time(old.cost):
        host = min(unseen, ordinary_input_time(new.cost))
        old = Side(old.step, replace(old.cost, host=host, slack=new.cost.slack))
    is_long = _rise(old, new, noise / NOISE) > tolerance.allowance(old.total)
    return is_long and _rise(old, new, noise) > tolerance.relative * old.total


def _rise(old: Side, new: Side, noise: float) -> float:
    """Of the wait, if `noise` is all that has raised its CPU time. Workers and sleeps are exact."""
    before, after = old.cost, new.cost
    least = replace(
        after,
        host=max(after.host / noise, min(after.host, before.host)),
        loading=max(after.loading / noise, min(after.loading, before.loading)),
        # A phase whose work on the chip has shrunk waits longer, and is no slower.
        periodic_slack=max(after.periodic_slack, before.periodic_slack),
        periodic=max(
            after.periodic / _periodic_noise(before, after), min(after.periodic, before.periodic)
        ),
    )
    total = step_with_input(new.step, least)
    return min(total - old.total, total - new.step - (old.total - old.step))


def _periodic_noise(before: InputCost, after: InputCost) -> float:
    machine = after.periodic_reference / (before.periodic_reference or before.reference or math.inf)
    is_other = before.machine not in ("", after.machine)
    return PERIODIC_NOISE * max(machine, 1) * (UNCONFIRMED_NOISE if is_other else 1)


def wants_round(result: Result, baseline: Baseline | None, settings: Settings, store: bool) -> bool:
    """`store` says that this input may become a baseline."""
    new = side_of(result)
    if new is None or settings.severity(RULE) == "ignore":
        return False
    rounds, outcome = new.rounds, deciding(result, baseline, settings)
    has_noise = new.without_phases().waits and _cpu(new) > TOLERANCE.allowance(new.total)
    if store and has_noise and not (outcome and outcome.state == "same") and rounds < MAX_ROUNDS:
        return True
    if outcome is None or outcome.is_moved_to_chip:
        return False
    if outcome.state in ("same", "faster"):
        has_grown = new.step > outcome.old.step
        return has_grown and rounds < 2 and _is_moved(outcome.old, new, 1, TOLERANCE)
    is_plain, is_clear = (
        _waits_longer(outcome.old, new, noise * max(outcome.machine, 1), TOLERANCE)
        for noise in (OTHER_MACHINE, UNCONFIRMED_NOISE)
    )
    return rounds < (2 if is_plain else ROUNDS if is_clear else MAX_ROUNDS)

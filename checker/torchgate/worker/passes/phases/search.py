"""Runs a loop on: learns its ordinary steps, fires each trigger, and then waits for the rest."""

from __future__ import annotations

import resource
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

from torchgate.analysis import phases as analysis
from torchgate.model.fields import Number
from torchgate.model.phases import (
    FEW_BYTES,
    FEW_OPS,
    MIN_PERIOD,
    with_ordinary_steps,
)
from torchgate.model.snapshot import HostTime, Location, Phases, Stage
from torchgate.model.workload import Workload
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Frame
from torchgate.trace.trace import Segment
from torchgate.worker.lines import frames, loop_statements
from torchgate.worker.passes.observer import Observer
from torchgate.worker.passes.phases import host_times
from torchgate.worker.passes.phases.meter import MAX_CHECKPOINT, Meter, Pace
from torchgate.worker.passes.phases.periods import COMPILING_RUNS, Periods, location, test_of
from torchgate.worker.passes.phases.stages import Stages
from torchgate.worker.passes.phases.stretch import Line, Stretch
from torchgate.worker.passes.phases.tracer import Tracer
from torchgate.worker.passes.phases.triggers import Epoch, Remainder
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.input.phase_work import PhaseWork
from torchgate.worker.probes.input.without_workers import WithoutWorkers
from torchgate.worker.probes.xla.xla_counters import CounterSource
from torchgate.worker.simulate import steady_clock
from torchgate.worker.torch_api import patches

LEARNING_STEPS = 3
MAX_STEPS = 256
MAX_PHASES = 16
MAX_UNREACHED = 20
# Of the budget: the share for running on, and the share of the clock's time that ends it anyway.
RUNNING_ON, BACKSTOP = 0.05, 0.25
# The share for sampling later steps.
SAMPLING = 0.25


class Search:
    """It only listens during the watched steps, and then takes the loop over."""

    def __init__(
        self,
        workload: Workload,
        observer: Observer,
        loop_ended: Callable[[], None],
        cleanup: ExitStack,
    ) -> None:
        self.workload, self.observer = workload, observer
        self.trace = observer.probe(Recorder).trace
        self.tracer = Tracer(
            lambda left: Meter(observer, self.pace, left),
            workload.phase_budget,
            loop_ended,
            self._compiles,
            observer.find(PhaseWork),
        )
        self.frames_compiled, self.periods = 0, Periods(self.tracer)
        patches.RECOMPILE_LIMIT.wrap(self.tracer.cleanup, self._compiling)
        cleanup.push(self.tracer.cleanup)
        self.triggers = self.tracer.triggers
        self.stack: list[Frame] = []
        self.left = RUNNING_ON * workload.phase_budget
        self.python_calls: Number = 0
        self.steps = self._plan()

    @cached_property
    def pace(self) -> Pace:
        """Asking for the target starts the device."""
        return Pace(self.workload, self.observer.backend.target())

    @property
    def error(self) -> Exception | None:
        return self.tracer.error

    @property
    def is_clean(self) -> bool:
        """Whether a search that began with the loop's first steps could have found no more."""
        is_missed = any(not e.is_tried and e.period >= MIN_PERIOD for e in self.triggers.known)
        is_early = is_missed or len(self.periods.learnt) < LEARNING_STEPS
        return not (self.error or self.tracer.raised or (is_early and not self.tracer.is_spent))

    def wants_step(self) -> bool:
        """It must be asked before each step."""
        try:
            return not self.tracer.is_over and next(self.steps, False)
        except Exception as error:  # The watched steps do not depend on it.
            self.tracer.error, self.tracer.running = error, []
            self.tracer.end()
            return False

    def take_over(self, python_calls: Number) -> None:
        self.triggers.is_active, self.python_calls = True, python_calls
        self._follow_loaders(self.tracer.thresholds.has_one_in_a_loader)
        if self.workload.chip and self.workload.chip.tpu:
            patches.XLA_DOWNLOAD_ALL.wrap(self.tracer.cleanup, self.tracer.downloading)
            # No meter can stop its other ways to save.
            resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_CHECKPOINT, MAX_CHECKPOINT))

    def _plan(self) -> Iterator[bool]:
        if self.workload.script:
            self.tracer.step_ended()
        yield from self._learn()
        while not self.triggers.is_active:
            yield from self._one_step()
        steady = [Segment(self.trace, [self.trace.steps[n]]) for n in self.trace.steady]
        costs: list[Counter[str]] = [analysis.counts(each, LineCosts()) for each in steady]
        seconds = min(self.pace.uncounted(each, self.python_calls) for each in costs[:3])
        thresholds, budget = self.tracer.thresholds, SAMPLING * self.workload.phase_budget
        thresholds.seconds_per_step = lambda: steady_clock.step() or seconds
        by_step = dict(enumerate(costs, self.workload.warmup))
        stages = Stages(self.tracer, self._one_step, by_step, self.pace, budget)
        self.periods.stages = stages
        # Later steps are sampled as late as can be, since the program may not survive a jump.
        sampling = stages.search()
        while self.triggers.arm_next(with_epoch=False):
            yield from self._fire()
        yield from self._fire_again()
        yield from sampling if thresholds.nest.epochs == 1 and self.triggers.epoch else ()
        while self.triggers.arm_next():
            yield from self._fire()
        yield from self._fire_again()
        yield from sampling if 0 < stages.length() <= 2 * MAX_STEPS else ()
        if self.workload.script or self.triggers.known:
            yield from self._run_on(seconds)
        yield from sampling

    def finish(self) -> tuple[Phases, tuple[int, ...]]:
        """Also returns the steps in which a phase falls. The trace gets each phase's runs."""
        tracer = self.tracer
        tracer.end("the loop ended in it")
        for stretch, error in tracer.raised.items():
            stretch.partial = stretch.partial or f"it raised {error.splitlines()[0][:200]}"
        costly = (e for e in tracer.stretches.values() if _is_notable(e) or e in tracer.raised)
        periods = {each: self.periods.period(each) for each in costly}
        periodic = [each for each, period in periods.items() if period >= MIN_PERIOD]
        found = sorted(periodic, key=lambda each: -each.seconds / periods[each])[:MAX_PHASES]
        found.sort(key=lambda each: (periods[each], each.start))
        untried = [each.period for each in self.triggers.known if not each.fired]
        # A loop that ended before its ordinary steps were known may have any phase.
        untried += [MIN_PERIOD] * (len(self.periods.learnt) < LEARNING_STEPS)
        phases = Phases(
            tuple(self.periods.phase(each, periods[each]) for each in found),
            self.periods.ran_for or tracer.step,
            min((each for each in untried if each >= MIN_PERIOD), default=0),
            (*self._unreached(), *self.periods.irregular(periods))[:MAX_UNREACHED],
        )
        samples = stages.found if (stages := self.periods.stages) else []
        if stages:
            waiting, when = stages.waiting(), tracer.thresholds.when
            unseen = 0 if stages.is_done else max(stages.reached, tracer.step) + 1
            nest = tracer.thresholds.nest
            unseen *= bool(tracer.thresholds.known)
            if nest.epochs > 1 and not self.triggers.epochs:
                unseen = unseen or nest.steps
            phases = replace(
                phases,
                stages=tuple(
                    Stage(each.start, dict(each.live), test_of(each.threshold)) for each in samples
                ),
                length=stages.length(),
                unseen=when(waiting[0]) if waiting else unseen,
            )
        steps = range(self.workload.warmup + self.workload.steps + MAX_PHASES)
        busy = [
            n for n in steps if any(self.periods.is_due(each, periods[each], n) for each in found)
        ]
        phases = replace(phases, host=self._host_times(phases.length, busy))
        self.trace.phases = [*(each.runs for each in found), *([each.run] for each in samples)]
        return phases, tuple(busy)

    def _host_times(self, length: int, busy: list[int]) -> tuple[HostTime, ...]:
        """A phase without ops may fall in the steady steps, and is then measured with those."""
        if not (host := self.tracer.host):
            return ()
        ordinary, found = with_ordinary_steps(self.workload, busy), []
        steady = range(ordinary.warmup, ordinary.warmup + ordinary.steps)
        for stretch in (each for each in self.tracer.stretches.values() if each.spent):
            period = self.periods.period(stretch)
            if period >= MIN_PERIOD and not any(
                self.periods.is_due(stretch, period, n) for n in steady
            ):
                found.append(host_times.of_phase(host, stretch, period, location(stretch.start)))
        stages = self.periods.stages
        found += host_times.of_stages(host, stages.host if stages else {}, length)
        return tuple(
            each for each in found if host_times.matters(each.cpu + each.sleep, each.share)
        )

    def _one_step(self) -> Generator[bool, None, set[Line]]:
        yield True
        return self.tracer.step_ended()

    def _learn(self) -> Iterator[bool]:
        """A line is ordinary if two steps in a row ran it."""
        while self.tracer.step < self.workload.warmup - 1:
            yield from self._one_step()
        self.tracer.start_learning()
        self._follow_loaders(True)
        steps = range(self.tracer.step, self.tracer.step + LEARNING_STEPS)
        for step in steps:
            self.periods.learnt[step] = yield from self._one_step()
        ordinary = self.periods.learnt[steps[-2]] & self.periods.learnt[steps[-1]]
        self.stack = self.tracer.finish_learning(ordinary, steps)
        self._follow_loaders(False)

    def _follow_loaders(self, is_followed: bool) -> None:
        if own := self.observer.find(WithoutWorkers):
            own.is_followed = is_followed

    def _fire(self) -> Iterator[bool]:
        """Run a step with the armed triggers, and further steps while a phase may still begin."""
        armed = list(self.triggers.armed)
        new = [each for each in armed if not each.is_tried]
        for _ in range(1 + max(each.delay for each in armed)):
            yield from self._one_step()
            # One that is tested between epochs waits for the epoch's end, which may come late.
            if any(each.fired for each in new) or self.triggers.epoch not in armed:
                self.triggers.disarm()
                notable = filter(_is_notable, self.tracer.stretches.values())
                if not any(e.fired for e in new) or any(e.trigger in new for e in notable):
                    break
        self.triggers.disarm()

    def _fire_again(self) -> Iterator[bool]:
        """Only later runs of a phase show whether it compiles each time, or takes the host long."""
        for stretch in list(self.tracer.stretches.values()):
            trigger = self.periods.trigger(stretch)
            for _ in range(COMPILING_RUNS - 1 if isinstance(trigger, Remainder) else 0):
                runs, is_cheap = (
                    [*stretch.compiles.values()],
                    self.pace.uncounted(stretch.cost) < self.left,
                )
                if trigger and is_cheap and 0 < len(runs) < COMPILING_RUNS and runs[-1]:
                    self.triggers.arm({trigger})
                    yield from self._fire()
            has_room = self.tracer.thresholds.nest.epochs > self.triggers.epochs + 3
            may_fire = isinstance(trigger, Remainder) and not trigger.parent
            may_fire |= has_room and isinstance(trigger, Remainder | Epoch)
            for _ in range(2 if self.tracer.host and may_fire else 0):
                # A phase that has run only in the watched steps has no host time yet.
                is_untimed = not stretch.spent and self.pace.uncounted(stretch.cost) < self.left
                if trigger and (is_untimed or host_times.needs_second_run(stretch, trigger.period)):
                    self.triggers.arm({trigger})
                    yield from self._fire()

    def _compiling(self, check: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self.frames_compiled += 1
        if self.tracer.host:  # A compile has its price.
            self.tracer.host.interrupt()
        return check(*arguments, **keywords)

    def _compiles(self) -> int:
        counters = self.observer.find(CounterSource)
        return self.frames_compiled + (counters.counter("UncachedCompile") if counters else 0)

    def _run_on(self, seconds: float) -> Iterator[bool]:
        """Run to a number of steps that is a power of two, so that small edits do not change it."""
        last = MAX_STEPS
        while last and last * seconds > self.left:
            last //= 2
        self.tracer.may_repeat = self._may_repeat
        deadline = time.monotonic() + BACKSTOP * self.workload.phase_budget
        while self.tracer.step < last and time.monotonic() < deadline:
            known = (each for each in self.tracer.stretches.values() if each.trigger)
            self.triggers.is_holding = any(self.pace.uncounted(e.cost) > self.left for e in known)
            yield from self._one_step()
        self.periods.ran_for = self.tracer.step
        self.left += SAMPLING * self.workload.phase_budget

    def _may_repeat(self, stretch: Stretch) -> bool:
        self.left -= self.pace.uncounted(stretch.cost)
        return self.left >= 0

    def _unreached(self) -> Iterator[Location]:
        """A function has returned before its step ends, so its conditions locate its loop."""
        places = self.stack or [
            (each.condition.file, each.condition.line, "")
            for each in self.triggers.known
            if isinstance(each, Remainder)
        ]
        found = {
            (file, first): function
            for file, line, function in places
            if frames.is_user(file)
            for first in loop_statements.branches_not_taken(file, line, self.tracer.ran[file])
        }
        return (frames.location((*line, found[line])) for line in sorted(found))


def _is_notable(stretch: Stretch) -> bool:
    """A new epoch's first batch, or a few ops on a progress bar's numbers, is no phase."""
    cost = stretch.cost
    is_small = cost["ops"] <= FEW_OPS and cost["bytes_moved"] <= FEW_BYTES
    return bool(cost["flops"] or cost["host_syncs"] or stretch.is_over_budget or not is_small)

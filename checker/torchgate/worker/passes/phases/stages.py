"""Samples the later steps of a run: where a threshold is crossed, and at the run's end.

1. A step is counted after each point at which a comparison, yours or a library's, changes its
   answer, such as `step >= 1000` or `epoch in (2, 5)`. A counter is whatever rises evenly with the
   steps or the epochs.
2. One is counted at the run's end. If that differs, three more between give the course of the cost.
3. If more training follows the loop, the script is started again and jumps over the loop, up to
   three times.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass

from torchgate.model.phases import FEW_BYTES, FEW_OPS, assumed_length
from torchgate.worker.lines import frames
from torchgate.worker.passes.phases.meter import Pace
from torchgate.worker.passes.phases.thresholds import CLOCK, NEVER, Threshold
from torchgate.worker.passes.phases.tracer import Tracer
from torchgate.worker.probes.input.phase_work import CPU, Spent, total
from torchgate.worker.simulate import steady_clock

# The last steps are left alone, since the program may wrap up in them.
MARGIN = 5
# Where a cost that has changed with no threshold is sampled, as shares of the way.
BETWEEN = (0.25, 0.5, 0.75)
# By figure: a difference of up to this much, or of 1%, makes no stage.
_LEAST = {"flops": 0, "ops": FEW_OPS, "bytes_moved": FEW_BYTES, "host_syncs": 0}


@dataclass
class Sample:
    start: int
    run: range
    cost: Counter[str]
    # The figures that the trace cannot give.
    live: Counter[str]
    threshold: Threshold | None = None


class Stages:
    def __init__(
        self,
        tracer: Tracer,
        one_step: Callable[[], Generator[bool, None, object]],
        steady: Mapping[int, Counter[str]],
        pace: Pace,
        budget: float,
    ) -> None:
        self.tracer, self.one_step, self.pace, self.left = tracer, one_step, pace, budget
        self.triggers, self.thresholds = tracer.triggers, tracer.thresholds
        self.steady, self.found = steady, list[Sample]()
        self.crossed: set[Threshold] = set()
        # The host's own work in each step that it has run, and from each sample's start on.
        self.spent: list[Spent] = []
        self.host: dict[int, Spent] = {}
        # The step of the latest sample, and whether the run's end has had one.
        self.reached, self.is_done = 0, False

    def length(self) -> int:
        """In steps, or 0 if the script does not say."""
        nest, epoch, when = self.thresholds.nest, self.triggers.epoch, self.thresholds.when
        own = [each for each in self.thresholds.known.values() if each.due < NEVER]
        ends = [each for each in own if self._ends_run(each) and each.period == math.inf]
        is_bound = epoch and nest.ends_with_loader(self.triggers.taken_at.get(epoch.length, ()))
        in_epoch = [nest.steps or (epoch.period if epoch and is_bound else 0)]
        in_epoch += [when(each) for each in ends if each.restarts and not each.on_epochs]
        steps = min(filter(None, in_epoch), default=0) * nest.epochs
        limits = [when(each) for each in ends if not each.restarts]
        limits += (each.limit for each in nest.loops)
        # A library's limit stands beside its loops, which it has made just long enough.
        limits += [
            when(each)
            for each in own
            if not frames.is_user(each.comparison.file)
            and not (each.held or each.restarts or each.number == CLOCK)
            and 0 <= steps - when(each) < max(in_epoch)
            and each.comparison.test(1, 0)
        ]
        return round(min(filter(None, (steps, *limits)), default=0))

    def _ends_run(self, threshold: Threshold) -> bool:
        return threshold.comparison.ends([each.node for each in self.thresholds.nest.loops])

    def waiting(self) -> list[Threshold]:
        """Those that the run would cross and the search has not, the earliest first."""
        last, when = (self.length() or math.inf) - MARGIN, self.thresholds.when
        own = (
            each
            for each in self.thresholds.known.values()
            if each not in self.crossed
            and each.period == math.inf
            and not each.restarts
            and not self._ends_run(each)
        )
        return sorted((each for each in own if when(each) < min(last, 1 << 31)), key=when)

    def search(self) -> Iterator[bool]:
        self.tracer.is_ahead = self.triggers.is_holding = True
        if self.thresholds.may_count_epochs() and self._may_end_epoch():
            yield from self._end_epoch()
        # A stage may have begun in the steady steps.
        first_start = min(map(self.thresholds.when, self.waiting()), default=math.inf)
        self.steady = {n: cost for n, cost in self.steady.items() if n < first_start} or self.steady
        yield from self._cross_thresholds()
        if self.left > 0:
            yield from self._sample_the_end()
        # A counter of epochs may have shown only in the epoch that this has ended.
        self.crossed |= {each for each in self.waiting() if each.fired}
        yield from self._cross_thresholds()
        self.found.sort(key=lambda each: each.start)
        self.thresholds.step = self.thresholds.epoch = None
        self.tracer.is_ahead = self.triggers.is_holding = False

    def _cross_thresholds(self) -> Iterator[bool]:
        while (waiting := self.waiting()) and self.left > 0:
            self.crossed.add(first := waiting[0])
            start = self.thresholds.when(first)
            if first.number == CLOCK:
                steady_clock.advance(max(first.due - steady_clock.now(), 0))
            yield from self._sample(start, start, first, first.on_epochs)
            self.crossed |= {each for each in waiting if each.fired}

    def _sample_the_end(self) -> Iterator[bool]:
        """A cost may also follow a counter through arithmetic, as a length that grows does."""
        last = (self.length() or assumed_length(self.reached)) - MARGIN
        since, known = max(self.reached, self.tracer.step), len(self.found)
        ends_epoch = self._may_end_epoch()
        self.is_done = last <= since or not (any(self.thresholds.counters.values()) or ends_epoch)
        if self.is_done:
            return
        yield from self._sample(last, last, None, ends_epoch)
        self.is_done = True
        if end := self.found[known:]:
            half = (last - since) * BETWEEN[0] / 2
            end[0].start = round(last - half)
            self.found[known:] = []
            try:
                for step in (round(since + (last - since) * share) for share in BETWEEN):
                    has_room = self.thresholds.nest.epochs > self.triggers.epochs + 2
                    yield from self._sample(step, round(step - half), None, ends_epoch and has_room)
            finally:
                self.found += end

    def _sample(
        self, step: int, start: int, threshold: Threshold | None, ends_epoch: bool
    ) -> Iterator[bool]:
        """The first step there may do work of its own, and any other may hold a phase."""
        thresholds, triggers, began = self.thresholds, self.triggers, self.tracer.step
        if threshold is None or threshold.number != CLOCK:
            thresholds.step = step = max(step, self.tracer.step)
        if ends_epoch and triggers.epoch and step // triggers.epoch.period > triggers.epochs:
            thresholds.epoch = step // round(triggers.epoch.period)
            yield from self._end_epoch()
        if threshold or self.tracer.step == began:
            yield from self._advance()
        samples: list[Sample] = []
        while len(samples) < 2 and all(map(self._differs, samples)):
            self.tracer.close_all()
            meter = self.tracer.sample = self.tracer.meter(math.inf)
            yield from self._advance()
            self.tracer.sample = None
            samples.append(Sample(start, *meter.finish(), threshold))
            self.left -= 2 * self.pace.uncounted(samples[-1].cost)
        self.reached = max(self.reached, start)
        if self.spent:
            self.host[start] = min(self.spent[-2:], key=lambda each: total(each, CPU))
        if all(map(self._differs, samples)):
            self.found.append(min(samples, key=lambda each: (each.cost["flops"], each.cost["ops"])))

    def _may_end_epoch(self) -> bool:
        has_room = self.thresholds.nest.epochs > self.triggers.epochs + 2
        return has_room and self.tracer.epoch_cost(self.pace) < self.left / 10

    def _end_epoch(self) -> Iterator[bool]:
        triggers = self.triggers
        self.left -= self.tracer.epoch_cost(self.pace)
        triggers.ends_epoch = True
        for _ in range(triggers.epoch.delay if triggers.epoch else 0):
            yield from self._advance() if triggers.ends_epoch else ()
        triggers.ends_epoch = False

    def _advance(self) -> Iterator[bool]:
        host = self.tracer.host
        since = host.open() if host else Counter()
        yield from self.one_step()
        if host:
            self.spent.append(host.close(since))
        if self.thresholds.step is not None:
            self.thresholds.step += 1

    def _differs(self, sample: Sample) -> bool:
        """From the stage before it, by more than the steady steps do among themselves."""
        ordinary = list(self.steady.values())
        earlier = [self.found[-1].cost] if self.found else ordinary
        for name, least in _LEAST.items():
            steady, own = ([each[name] for each in costs] for costs in (ordinary, earlier))
            spread = (max(steady) - min(steady)) * max(own) / (max(steady) or 1)
            doubt = spread + max(least, max(own) / 100)
            if not min(own) - doubt <= sample.cost[name] <= max(own) + doubt:
                return True
        return False

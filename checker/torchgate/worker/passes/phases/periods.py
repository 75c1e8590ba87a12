"""Tells from what the search has seen how often each stretch runs, and what sets it off."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

from torchgate.model.phases import (
    MIN_PERIOD,
    assumed_length,
)
from torchgate.model.snapshot import Location, Phase
from torchgate.trace.stacks import Frame
from torchgate.worker.lines import frames
from torchgate.worker.passes.phases.stages import Stages
from torchgate.worker.passes.phases.stretch import Line, Stretch
from torchgate.worker.passes.phases.thresholds import Threshold
from torchgate.worker.passes.phases.tracer import Tracer
from torchgate.worker.passes.phases.triggers import Remainder, Trigger

# A phase's first run compiles its graphs, and its second may compile them for any shape.
COMPILING_RUNS = 3


@dataclass
class Periods:
    tracer: Tracer
    # The lines of each step from which the search learnt.
    learnt: dict[int, set[Line]] = field(default_factory=dict)
    stages: Stages | None = None
    # The step to which the loop ran on.
    ran_for: int = 0

    def trigger(self, stretch: Stretch) -> Trigger | None:
        """Return the stretch's trigger, or None if the stretch also ran when that had not fired."""
        if (own := stretch.trigger) is None or own.period == math.inf:
            return None
        if isinstance(own, Threshold):
            return own
        alike = [
            e for e in self.tracer.triggers.known if e.period == own.period or _share_a_test(e, own)
        ]
        rare = {stretch.start[:2]} - self.tracer.ordinary
        early = [step for step, lines in self.learnt.items() if rare & lines]
        fired = {step for each in alike for step in each.fired}
        fired |= {n for n in range(max(self.learnt) + 1) if any(e.is_due(n) for e in alike)}
        # A loop may do in its first step what it later does rarely.
        steps = [step for step in (*early, *stretch.steps) if step > 1]
        follows = all(fired.intersection(range(n - own.delay, n + 1)) for n in steps)
        return own if follows else None

    def period(self, stretch: Stretch) -> float:
        """Return 0 for a stretch that has no trigger and did not come at even intervals."""
        if self.stages and self._runs_once(stretch):
            return self.stages.length() or assumed_length(self.stages.reached)
        if not stretch.steps or (stretch.is_ahead and not self.trigger(stretch)):
            return 0
        if trigger := self.trigger(stretch):
            return round(trigger.period, 2)
        steps = sorted({n for n in stretch.steps if n <= (self.ran_for or n)})
        gaps = [b - a for a, b in pairwise(steps)]
        if not gaps or max(gaps) - min(gaps) > 1:
            return 0
        # Two runs are enough if the first came one interval after the loop's start.
        is_confirmed = gaps[1:] or abs(steps[0] - gaps[0]) <= 1
        has_stopped = (self.ran_for or self.tracer.step) - steps[-1] > max(gaps) + 1
        return round(sum(gaps) / len(gaps)) if is_confirmed and not has_stopped else 0

    def _runs_once(self, stretch: Stretch) -> bool:
        """Whether a threshold set it off that stays where it is, and starts no stage."""
        own = stretch.trigger
        if not (isinstance(own, Threshold) and own.period == math.inf and self.stages):
            return False
        starts_a_stage = any(
            each.start == self.tracer.thresholds.when(own) or each.threshold is own
            for each in self.stages.found
        )
        return own in self.stages.crossed and not starts_a_stage and len(set(stretch.steps)) == 1

    def is_due(self, stretch: Stretch, period: float, step: int) -> bool:
        if self._runs_once(stretch):
            return not stretch.is_ahead and step in stretch.steps
        if trigger := self.trigger(stretch):
            return trigger.is_due(step - (stretch.steps[0] - trigger.fired[0]))
        return (step - stretch.steps[0]) % period == 0

    def phase(self, stretch: Stretch, period: float) -> Phase:
        trigger = stretch.trigger if self._runs_once(stretch) else self.trigger(stretch)
        runs = [*stretch.compiles.values()]
        compiles = min(runs[COMPILING_RUNS - 1 :], default=0)
        return Phase(
            location(stretch.start),
            int(period) if period == int(period) else period,
            dict(stretch.live) | ({"compiles": compiles} if compiles else {}),
            0 if trigger else sorted(set(stretch.steps))[1] + 1,
            stretch.partial,
            condition=test_of(trigger),
        )

    def irregular(self, periods: Mapping[Stretch, float]) -> Iterator[Location]:
        """The user's work that came rarely, and at no fixed period."""
        starting = [e.threshold for e in self.stages.found if e.threshold] if self.stages else []
        for stretch, period in periods.items():
            is_rare = 0 < len(set(stretch.steps)) * MIN_PERIOD <= self.tracer.step
            is_rare &= stretch.trigger not in starting and bool(
                stretch.trigger or not stretch.is_ahead
            )
            if is_rare and not period and frames.is_user(stretch.start[0]):
                yield frames.location(stretch.start, "ran at no fixed period:")


def _share_a_test(one: Trigger, other: Trigger) -> bool:
    """As in `step % 10 == 0 or step % 25 == 0`."""
    own = [each.condition for each in (one, other) if isinstance(each, Remainder)]
    return len(own) == 2 and (own[0].file, own[0].lines) == (own[1].file, own[1].lines)


def test_of(trigger: Trigger | None) -> Location | None:
    if isinstance(trigger, Remainder | Threshold):
        test = trigger.condition if isinstance(trigger, Remainder) else trigger.comparison
        return location((test.file, test.line, ""))
    return None


def location(frame: Frame) -> Location:
    if frames.is_user(frame[0]):
        return frames.location(frame)
    return replace(frames.library_location(frame), note="")

"""The steps later in the run cost more than they did."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torchgate.model import whole_run
from torchgate.model.baseline import Baseline, StoredPhases, StoredStage
from torchgate.model.fields import Number
from torchgate.model.phases import FIGURES, as_phase, assumed_length, costs
from torchgate.model.policy import Tolerance
from torchgate.model.sizes import SAMPLES
from torchgate.model.snapshot import Location, Result
from torchgate.model.units import amount, share
from torchgate.rules.figure import BeforeAfter, Change, Figure, Weight
from torchgate.rules.phase import AVERAGE_TOLERANCES, Phase
from torchgate.rules.rule import Evidence, FigureRule

_TOLERANCES = AVERAGE_TOLERANCES | {"host_syncs": Tolerance(0, 0.5)}
_MEMORY = "device_memory"


@dataclass(frozen=True, kw_only=True)
class StageChange(Change):
    # The stage that adds most, among its side's, or -1.
    index: int
    sentence: str


def unseen_before(old: StoredPhases | None, result: Result) -> int:
    """The step from which the earlier side's stages are unknown, or 0.

    It cannot have had a stage whose condition the change has written.
    """
    unseen, stages = old.unseen if old else 0, result.phases.stages if result.phases else ()
    later = (each.condition for each in stages if each.start >= unseen)
    return 0 if any(each and each.touched for each in later) else unseen


class Runs:
    """Both sides' whole runs, as far as both have been seen."""

    def __init__(self, sides: BeforeAfter) -> None:
        self.sides, both = sides, (sides.old.phases, sides.new.phases)
        ends = unseen_before(sides.old.phases, sides.result), both[1].unseen if both[1] else 0
        unseen = min(filter(None, ends), default=None)
        self.stages: list[list[StoredStage]] = [
            [e for e in each.stages if unseen is None or e.start < unseen]
            if all(both) and each
            else []
            for each in both
        ]

    @cached_property
    def parts(self) -> list[list[tuple[whole_run.Cost, float]]]:
        sides = self.sides
        assumed = assumed_length(max(each.start for own in self.stages for each in own))
        return [
            whole_run.weighted(_step(figures, side), own, side.phases.length or assumed)  # type: ignore[union-attr]
            for figures, side, own in zip(
                (sides.before, sides.after), (sides.old, sides.new), self.stages, strict=True
            )
        ]

    @property
    def names(self) -> list[str]:
        """With an estimate, time stands for the other figures."""
        if not any(self.stages):
            return []
        own = [name for name in _TOLERANCES if all(name in each[0][0] for each in self.parts)]
        return ["time"] if "time" in own else [e for e in own if e not in (_MEMORY, "compiles")]

    def averages(self, name: str) -> list[float]:
        return [whole_run.average(each, name) for each in self.parts]

    @property
    def is_unchanged(self) -> bool:
        """Whether the ordinary step is only a small part of a run that costs what it did."""
        pairs = ((name, sorted(self.averages(name))) for name in self.names)
        is_alike = not any(_TOLERANCES[name].exceeded(*values) for name, values in pairs)
        return bool(self.names) and is_alike and min(each[0][1] for each in self.parts) < 0.5


class Stage(FigureRule):
    id = "stage"
    advice = (
        "Look at what starts later in the run, such as more layers that train or longer inputs."
    )
    made_from = Phase.made_from

    def changes(self, sides: BeforeAfter) -> Iterator[StageChange]:
        runs = Runs(sides)
        found = [change for name in runs.names if (change := self._change(name, runs))]
        found += self._memory(runs) if runs.names else ()
        fit = sides.result.fit
        found = [each for each in found if each.worse or not fit or fit.needed <= fit.capacity]
        yield from sorted(found, key=lambda each: (each.size <= each.tolerated, not each.worse))[:1]

    def _change(self, name: str, runs: Runs) -> StageChange | None:
        """The ordinary step is judged by itself, so only what the stages add beyond that counts."""
        (old, new), (before, after) = runs.parts, runs.averages(name)
        steps = old[0][0][name], new[0][0][name]
        expected = before * steps[1] / steps[0] if steps[0] else before + steps[1]
        rises = after - before, after - expected
        if rises[0] * rises[1] <= 0:
            return None
        added = [
            part * (whole_run.average([(new[0][0], 0), (cost, 1)], name) - steps[1])
            for cost, part in new[1:]
        ]
        index = added.index(max(added)) if added and max(added) > 0 else -1
        label, unit, _ = FIGURES[name]
        figure = Figure(self.id, f"{label} of an average step", unit, "step", _TOLERANCES[name])
        figure = runs.sides.configured(figure, self.id)
        tolerated = figure.tolerance.allowance(min(before, after))
        return StageChange(
            *(
                figure,
                round(before, 9),
                round(after, 9),
                rises[0] > 0,
                min(map(abs, rises)),
                tolerated,
            ),
            index=index,
            sentence=_sentence(runs, index),
        )

    def _memory(self, runs: Runs) -> Iterator[StageChange]:
        """Memory may grow with a stage's samples."""
        old, new = runs.parts
        before = max(cost.get(_MEMORY, 0) for cost, _ in (*old, new[0]))
        most = max(cost.get(SAMPLES, 1) for cost, _ in (*old, new[0]))
        figure = Figure(self.id, "device memory", "bytes", "run", _TOLERANCES[_MEMORY])
        figure = runs.sides.configured(figure, self.id)
        for index, (cost, _) in enumerate(new[1:]):
            if (after := cost.get(_MEMORY, 0)) > before and cost.get(SAMPLES, 1) <= most:
                yield StageChange(
                    *(
                        figure,
                        before,
                        after,
                        True,
                        after - before,
                        figure.tolerance.allowance(before),
                    ),
                    index=index,
                    sentence=_sentence(runs, index),
                )

    def weigh(self, change: Change, size: Number, sides: BeforeAfter) -> Weight:
        is_timed = change.figure.unit == "seconds"
        return Weight(change.size if is_timed else None, self.id, is_outside=True)

    def headline(self, change: Change, result: Result) -> str:
        assert isinstance(change, StageChange) and result.phases
        since = "later in the run"
        if change.index >= 0 and change.worse:
            since = f"from step {amount(result.phases.stages[change.index].start)} on"
        return f"the steps cost {'more' if change.worse else 'less'} {since}: {change.figure.label}"

    def extent(self, figure: Figure, result: Result) -> str:
        return ""

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        assert isinstance(change, StageChange)
        return [change.sentence]

    def first_lines(self, change: Change, evidence: Evidence) -> Sequence[Location]:
        assert isinstance(change, StageChange) and evidence.result.phases
        if change.index < 0:
            return evidence.result.edits[:3]
        stage = evidence.result.phases.stages[change.index]
        own = (replace(at, note="") if at.touched else at for at in stage.lines)
        return [*filter(None, [stage.condition]), *own]


def _step(figures: whole_run.Cost, side: Baseline) -> dict[str, Number]:
    step = as_phase(figures) | ({SAMPLES: figures[SAMPLES]} if SAMPLES in figures else {})
    return step | {"host_syncs": step.get("host_syncs", 0) / (side.steps or 1)}


def _sentence(runs: Runs, index: int) -> str:
    if index < 0:
        return "A cheaper stage starts later than it did, or not at all."
    cost, part = runs.parts[1][index + 1]
    is_known = runs.sides.new.phases and runs.sides.new.phases.length
    return (
        f"In {share(part)} of {'the run' if is_known else 'a long run'}, a step has {costs(cost)}."
    )

"""Work that comes every so many steps is new, has grown, or comes more often."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torchgate.estimate import host
from torchgate.model import snapshot
from torchgate.model.baseline import StoredPhase
from torchgate.model.fields import Number
from torchgate.model.phases import FIGURES, SEARCH, costs, when
from torchgate.model.policy import Tolerance
from torchgate.model.snapshot import Location, Result
from torchgate.model.targets import is_virtual
from torchgate.model.units import amount, share
from torchgate.rules.figure import BeforeAfter, Change, Figure, Weight
from torchgate.rules.phase_pairs import TOLERANCES, Pair, Segments, per_step
from torchgate.rules.rule import Evidence, FigureRule
from torchgate.rules.step_time import StepTime

_SYNCS = (
    "Read the values together, as with torch.stack(values).tolist(), or keep them on the device."
)
_COMPILES = "It compiles each time. Keep its shapes and its compiled functions the same."
_UNCOUNTED = "What was not measured has not passed. Make it smaller, or raise phase_budget."
AVERAGE_TOLERANCES = TOLERANCES | {"time": StepTime.figures[0].tolerance}


@dataclass(frozen=True, kw_only=True)
class PhaseChange(Change):
    # The headline, with {} for the phase's period and line.
    words: str
    index: int = -1
    sentences: tuple[str, ...] = ()
    # Spread over its period: the seconds that it adds to a step, and whether its cost matters.
    seconds: float | None = None
    matters: bool = True


class _PhaseRule(FigureRule):
    made_from = (
        SEARCH,
        "traced_flops",
        *(part for _, _, parts in FIGURES.values() for part in parts),
    )

    def weigh(self, change: Change, size: Number, sides: BeforeAfter) -> Weight:
        assert isinstance(change, PhaseChange)
        seconds = change.seconds if is_virtual(sides.result.target) else None
        return Weight(
            seconds, change.figure.name, is_outside=True, is_negligible=not change.matters
        )

    def headline(self, change: Change, result: Result) -> str:
        assert isinstance(change, PhaseChange) and result.phases
        if change.index < 0:
            return change.words
        return change.words.format(when(result.phases.found[change.index]))

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        assert isinstance(change, PhaseChange)
        return change.sentences

    def first_lines(self, change: Change, evidence: Evidence) -> Sequence[Location]:
        assert isinstance(change, PhaseChange) and evidence.result.phases
        found = evidence.result.phases.found
        if change.index < 0:
            return [each.at for each in found]
        phase = found[change.index]
        return sorted(self.lines_of(phase), key=lambda at: at.library)

    def lines_of(self, phase: snapshot.Phase) -> Sequence[Location]:
        return phase.at, *phase.lines


class Period(_PhaseRule):
    id = "period"
    advice = "Look at the interval that was changed. A longer one keeps the phase's share small."

    def changes(self, sides: BeforeAfter) -> Iterator[PhaseChange]:
        segments = Segments(sides)
        for pair in segments.pairs:
            if not (pair.old and pair.new) or pair.old.period == pair.new.period:
                continue
            old, new = pair.old, pair.new
            more = 1 / new.period - 1 / old.period
            # A phase that runs more often adds no work if it is smaller by as much.
            rises = {
                name: min(old.cost.get(name, 0) * more, own - per_step(old).get(name, 0))
                for name, own in per_step(new).items()
            }
            matters = any(
                segments.matters(name, rise, new.cost[name], rise * old.period >= old.cost[name])
                for name, rise in rises.items()
                if name in segments.figures and name in old.cost
            )
            figure = Figure(f"{self.id}.{pair.name}", f"period of a phase in {new.at}", scope="run")
            figure = sides.configured(replace(figure, tolerance=Tolerance(0.05)), self.id)
            yield PhaseChange(
                figure,
                old.period,
                new.period,
                more > 0,
                abs(old.period - new.period),
                figure.tolerance.allowance(old.period),
                matters=matters,
                seconds=rises.get("time", 0),
                words=f"a phase comes {'more' if more > 0 else 'less'} often, {{}}",
                index=pair.index,
                sentences=(
                    _each_time(new),
                    *_on_average(segments, rises.get(segments.main, 0)),
                ),
            )

    def extent(self, figure: Figure, result: Result) -> str:
        return " steps apart"

    def lines_of(self, phase: snapshot.Phase) -> Sequence[Location]:
        own = phase.lines[:1] if phase.at.library else ()
        return *filter(None, [phase.condition]), phase.at, *(replace(at, note="") for at in own)


class Phase(_PhaseRule):
    id = "phase"
    advice = "Do less in it, such as fewer or shorter batches, or run it less often."

    def changes(self, sides: BeforeAfter) -> Iterator[PhaseChange]:
        segments = Segments(sides)
        gone = segments.gone()
        shares = (name for name in segments.figures if name != "device_memory")
        left_step = {n: segments.before[n] - segments.after[n] for n in shares}
        found = [
            change
            for pair in segments.pairs
            if (
                change := self._change(
                    pair, segments, sides, [gone] if pair.old else [gone, left_step]
                )
            )
        ]
        yield from found
        every = (*found, *Period().changes(sides))
        if not any(e.worse and e.size > e.tolerated and e.matters for e in every):
            yield from self._average(segments, sides)

    def _change(
        self, pair: Pair, segments: Segments, sides: BeforeAfter, moved: list[dict[str, float]]
    ) -> PhaseChange | None:
        """`moved` is work per step that left the step or another phase. A rise is taken from it."""
        old, new = pair.old, pair.new
        if new is None:
            return None if pair.may_be_missed else self._gone(pair, segments, sides)
        if old and old.partial:
            return None
        rises = [
            self._rise(name, pair, segments, sides, moved)
            for name in segments.figures
            if new.cost.get(name, 0) != (old.cost.get(name, 0) if old else 0)
        ]
        beyond = [each for each in rises if each.size > each.tolerated]
        worse = [each for each in beyond if each.worse]
        if failing := [each for each in worse if each.matters]:
            return failing[0]
        if old and new.partial:
            figure = replace(self._figure("ops", pair, sides), advice=_UNCOUNTED)
            counts = old.cost.get("ops", 0), new.cost.get("ops", 0)
            words = "a phase can no longer be counted to its end, {}: ops so far"
            return PhaseChange(figure, *counts, True, 1, 0, words=words, index=pair.index)
        if worse:
            return min(worse, key=lambda each: each.figure.advice != _SYNCS)
        return next(iter(beyond or rises), None)

    def _rise(
        self,
        name: str,
        pair: Pair,
        segments: Segments,
        sides: BeforeAfter,
        moved: list[dict[str, float]],
    ) -> PhaseChange:
        old, new = pair.old, pair.new
        assert new
        figure = self._figure(name, pair, sides)
        before, after = old.cost.get(name, 0) if old else 0, new.cost.get(name, 0)
        tolerated = figure.tolerance.allowance(min(before, after))
        rise = after - before
        if name == "device_memory":
            tolerated = figure.tolerance.allowance(max(before, segments.after[name]))
            tolerated += max(segments.after[name] - before, 0) if rise > 0 else 0
        if rise > 0:
            rarer = max(new.period / old.period, 1) if old and name != "device_memory" else 1
            tolerated = (
                before + tolerated + before * segments.growth_of_step(name)
            ) * rarer - before
            for source in moved:
                taken = max(min(source.get(name, 0), (rise - tolerated) / new.period), 0)
                source[name] = source.get(name, 0) - taken
                tolerated += taken * new.period * (1 + figure.tolerance.relative)
        matters = name == "device_memory" or segments.matters(
            name, rise / new.period, rise, bool(old) and after >= 2 * before
        )
        label = FIGURES[name][0]
        way = "has more" if rise > 0 else "has less" if figure.unit != "count" else "has fewer"
        words = f"a phase {{}}, {way} {label}" if old else f"a new phase {{}}: {label}"
        main = new.cost.get(segments.main, 0) - (old.cost.get(segments.main, 0) if old else 0)
        return PhaseChange(
            figure,
            before,
            after,
            rise > 0,
            abs(rise),
            tolerated,
            matters=matters and not pair.may_be_missed,
            seconds=(main * segments.is_timed + rise * host.COMPILE * (name == "compiles"))
            / new.period,
            words=words,
            index=pair.index,
            sentences=(_each_time(new), *_on_average(segments, main / new.period)),
        )

    def _gone(self, pair: Pair, segments: Segments, sides: BeforeAfter) -> PhaseChange:
        assert pair.old
        cost = pair.old.cost
        name = next((each for each in segments.figures if cost.get(each)), "ops")
        figure = self._figure(name, pair, sides)
        words = f"the phase every {amount(pair.old.period)} steps in {pair.old.at} is gone"
        before = cost.get(name, 0)
        return PhaseChange(
            figure, before, 0, False, before, 0, words=f"{words}: {FIGURES[name][0]}"
        )

    def _average(self, segments: Segments, sides: BeforeAfter) -> Iterator[PhaseChange]:
        """Rises that pass one by one may still add up."""
        if (name := segments.main) not in segments.figures:
            return
        known = [e for e in segments.pairs if not (e.may_be_missed or (e.old and e.old.partial))]
        old = sum(per_step(each.old).get(name, 0) for each in known if each.old)
        new = sum(per_step(each.new).get(name, 0) for each in known if each.new)
        label, unit, _ = FIGURES[name]
        figure = Figure(f"{self.id}.average", label, unit, "step", AVERAGE_TOLERANCES[name])
        step, rise = segments.before[name], segments.after[name] - segments.before[name]
        if new > old and rise <= figure.tolerance.allowance(step):
            figure = sides.configured(figure, self.id)
            before, after = step + old, step + rise + new
            tolerated = figure.tolerance.allowance(before)
            if after - before > tolerated:
                words = f"with its phases, the average step has more {label}"
                yield PhaseChange(
                    figure, before, after, True, after - before, tolerated, words=words
                )

    def _figure(self, name: str, pair: Pair, sides: BeforeAfter) -> Figure:
        label, unit, _ = FIGURES[name]
        either = pair.new or pair.old
        assert either
        label += f" of the phase every {amount(either.period)} steps"
        advice = {"host_syncs": _SYNCS, "compiles": _COMPILES}.get(name, "")
        figure = Figure(f"{self.id}.{pair.name}", label, unit, "run", TOLERANCES[name])
        return sides.configured(replace(figure, advice=advice), self.id)


def _each_time(phase: StoredPhase) -> str:
    return f"Each time{', at least' * phase.partial}: {costs(phase.cost)}."


def _on_average(segments: Segments, rise: float) -> Iterator[str]:
    step = segments.before.get(segments.main, 0)
    if step and rise > 0 and not segments.is_timed:
        label = FIGURES[segments.main][0]
        yield f"That adds {share(rise / step)} of a step's {label} to each step."

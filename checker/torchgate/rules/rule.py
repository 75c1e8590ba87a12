"""What a rule is. The judge knows the rules through these classes only."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Protocol

from torchgate.model.baseline import Baseline
from torchgate.model.fields import Number
from torchgate.model.policy import Settings
from torchgate.model.report import Finding, Row
from torchgate.model.snapshot import Location, Result, Site
from torchgate.model.summary import figures_of
from torchgate.model.units import Unit, amount, plural
from torchgate.rules import weights
from torchgate.rules.figure import BeforeAfter, Change, Figure, SlowPattern, Weight


class Kind(Enum):
    """What a rule is about. A cause names the kinds that it can set off."""

    GUARDS = auto()
    UNCOMPILED = auto()
    SYNCS = auto()
    FLUSHES = auto()
    COMPILES = auto()
    UPLOADS = auto()
    DOWNLOADS = auto()
    GRAPHS = auto()
    DTYPES = auto()
    WORK = auto()
    SIZE = auto()


COSTS = frozenset({Kind.WORK, Kind.SIZE})
TRANSFERS = frozenset({Kind.UPLOADS, Kind.DOWNLOADS})
# Whatever cuts a step into more graphs, or into other ones, can bring all of these.
SPLIT_EFFECTS = COSTS | TRANSFERS | {Kind.GRAPHS, Kind.COMPILES}


class Reach(Enum):
    """Where a cause's effects show."""

    OWN_LINES = auto()
    MOSTLY_OWN_LINES = auto()
    ANYWHERE = auto()


@dataclass(frozen=True)
class Suspect:
    """A line that holds some of a figure, `excess` of it beyond what it held before."""

    site: Site
    amount: Number
    excess: Number
    new: bool
    edited: bool


class Evidence(Protocol):
    """A result beside what it is compared with, line by line."""

    result: Result
    baseline: Baseline

    def lines_with_share(self, figure: Figure) -> list[Suspect]: ...


def moved_parts(words: str, figure: Figure, evidence: Evidence) -> list[str]:
    """A sentence on those parts of a figure that changed, such as `collectives.all-gather`."""
    sides = evidence.baseline.cost, evidence.result.cost
    moves = []
    for part in sorted(
        each for each in {*sides[0], *sides[1]} if each.startswith(f"{figure.name}.")
    ):
        before, after = (amount(side.get(part, 0), figure.unit) for side in sides)
        if before != after:
            moves.append(f"{part.partition('.')[2]} {before} → {after}")
    return [f"{words}: {', '.join(moves)}."] if moves else []


@dataclass(frozen=True)
class Case:
    """One rank of one workload, with all that it is judged against."""

    result: Result
    baseline: Baseline | None
    settings: Settings
    renames: Mapping[str, str]
    # Whether a regression that the base has too is known to come from before the change.
    base_can_excuse: bool = False

    @property
    def base(self) -> Result | None:
        return self.result.base.result if self.result.base else None


@dataclass(frozen=True)
class Judgement:
    """A finished finding, and the figure whose lines it still lacks."""

    finding: Finding
    located_by: Figure | None = None
    # Whether to list the figures that rose too, which may be why it is slower.
    with_rises: bool = False


class Rule:
    id: ClassVar[str]
    advice: ClassVar[str]
    # Whether `update` can accept its findings.
    acceptable: ClassVar[bool] = True

    def settings(self) -> dict[str, Unit]:
        """The names under which a policy sets it, with the unit of a tolerance."""
        return {self.id: "count"}


class FigureRule(Rule):
    """A rule for figures that repeat exactly. It says how they moved, and the judge decides."""

    figures: ClassVar[tuple[Figure, ...]] = ()
    # Stored figures that it reads, but that are not judged themselves.
    reads: ClassVar[tuple[str, ...]] = ()
    # The stored figures from which it computes its own.
    made_from: ClassVar[tuple[str, ...]] = ()
    kind: ClassVar[Kind | None] = None
    explains: ClassVar[frozenset[Kind]] = frozenset()
    reach: ClassVar[Reach] = Reach.MOSTLY_OWN_LINES
    # False if it only measures a cost. Among such rules, the largest rise gives the headline.
    names_cause: ClassVar[bool] = True
    # Whether `update` says so when it accepts one of its slow patterns.
    warns_in_update: ClassVar[bool] = False

    def settings(self) -> dict[str, Unit]:
        return super().settings() | {figure.name: figure.unit for figure in self.figures}

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        for figure in self.figures:
            if sides.has(figure.name):
                before, after = sides.before[figure.name], sides.after[figure.name]
                yield from sides.growth(sides.configured(figure, self.id), before, after)

    def slow_patterns(self, result: Result, settings: Settings) -> Iterable[SlowPattern]:
        """What a profile reports."""
        return ()

    def frequent_count(
        self, result: Result, share: float, words: str, number: int = 0
    ) -> Iterator[SlowPattern]:
        """A count that moves in more than `share` of the steps. `words` has {} for how often."""
        figure, steps = self.figures[number], result.steady.steps
        series = result.steady.counts.get(figure.name, ())
        if (active := sum(map(bool, series))) > share * len(series):
            often = (
                "on every step"
                if active == len(series)
                else f"on {active / len(series):.0%} of the steps"
            )
            total = f"{amount(sum(series))} in {plural(steps, 'step')}"
            yield SlowPattern(figure, sum(series), f"{words.format(often)}, {total}")

    def is_stored(self, name: str, baseline: Baseline) -> bool:
        """A figure that a baseline leaves out is not judged."""
        return name in figures_of(baseline, {})

    def weigh(self, change: Change, size: Number, sides: BeforeAfter) -> Weight:
        """`size` is what is left of the change, once the effects of others are taken off."""
        own = (each for each in self.figures if each.name == change.figure.name)
        return weights.estimated(change, size, self.id, next(own, change.figure).tolerance, sides)

    def headline(self, change: Change, result: Result) -> str:
        figure = change.figure
        if change.worse:
            return figure.headline or f"more {figure.label}"
        return f"{'fewer' if change.after < change.before else 'more'} {figure.label}"

    def advice_for(self, result: Result) -> str:
        return self.advice

    def extent(self, figure: Figure, result: Result) -> str:
        """The words after the figure's two values."""
        steps = f" in {plural(result.steady.steps, 'step')}"
        return {"steps": steps, "step": " per step", "run": ""}[figure.scope]

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return ()

    def first_lines(self, change: Change, evidence: Evidence) -> Sequence[Location]:
        """Lines to show before those whose share of the figure grew."""
        return ()


class ResultRule(Rule):
    """A rule that weighs a whole result, as a time needs, and words its own findings."""

    # Otherwise it sees the slowest rank only.
    by_rank: ClassVar[bool] = False
    warns_in_update: ClassVar[bool] = False

    def judge(self, case: Case) -> Iterable[Judgement]:
        return ()

    def update(self, case: Case, new: Baseline, always: bool) -> Baseline:
        """Store what it judges by in `new`. With `always`, even if that has not changed."""
        return new

    def show(self, case: Case, row: Row) -> Row:
        """Add to the report's row for the workload."""
        return row

"""A figure, and how it moved between two measurements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from torchgate.model.baseline import Baseline
from torchgate.model.fields import Number, Severity
from torchgate.model.policy import Settings, Tolerance
from torchgate.model.snapshot import Location, Result
from torchgate.model.units import Unit

# A sum over the steady steps, an amount for one step, or a total for the whole run.
Scope = Literal["steps", "step", "run"]


@dataclass(frozen=True)
class Figure:
    """Each rule's file gives the reason for its default tolerances."""

    name: str
    label: str
    unit: Unit = "count"
    scope: Scope = "steps"
    tolerance: Tolerance = Tolerance()
    severity: Severity = "fail"
    # What a rise is called, if not "more" and the label.
    headline: str = ""
    # What to do about a rise, if not what its rule advises.
    advice: str = ""
    # The figures of a site that account for this one, if not its own name.
    sites: tuple[str, ...] = ()
    # Which of a site's related lines is worth showing, such as the loop around it.
    related: str = ""
    # A rise above this gets its own finding when other lines than the cause's account for it.
    apart_above: Number = math.inf
    # Whether any refactor moves it a little, so that such a move is not worth storing.
    incidental: bool = False


@dataclass(frozen=True)
class Change:
    """`size` is how far the figure moved, and `tolerated` how far its tolerance lets it."""

    figure: Figure
    before: Number
    after: Number
    worse: bool
    size: Number
    tolerated: Number


@dataclass(frozen=True)
class Weight:
    """What a change adds to an average step. The judge needs no more to let it pass."""

    # None if no estimate says. Changes with one `source` have the same seconds, which count once.
    seconds: float | None = None
    source: str = ""
    # Whether its seconds come on top of the ordinary step's, as those of a compile or a phase do.
    is_outside: bool = False
    # Whether its cost is known well enough to pass it by, and whether that cost is then too small.
    is_known: bool = False
    is_negligible: bool = False
    # By figure: the most that the change itself adds to it. That much passes if the change does.
    effects: Mapping[str, Number] = field(default_factory=dict)


@dataclass(frozen=True)
class SlowPattern:
    """Something that is slow by itself, with no baseline."""

    figure: Figure
    amount: Number
    message: str
    # Lines to show before those that hold the figure.
    first: tuple[Location, ...] = ()


@dataclass(frozen=True)
class BeforeAfter:
    """Two sets of figures that the same methods measured. `result` is the later one's source."""

    old: Baseline
    new: Baseline
    before: Mapping[str, Number]
    after: Mapping[str, Number]
    result: Result
    settings: Settings
    renames: Mapping[str, str]

    def has(self, *names: str) -> bool:
        return all(name in self.before and name in self.after for name in names)

    def configured(self, figure: Figure, *names: str) -> Figure:
        """The figure with what the policy sets under its own name or any of `names`."""
        tolerance = self.settings.tolerance(figure.name, *names)
        severity = self.settings.severity(figure.name, *names)
        if not (tolerance or severity):
            return figure
        return replace(
            figure,
            tolerance=tolerance.instead_of(figure.tolerance) if tolerance else figure.tolerance,
            severity=severity or figure.severity,
        )

    def growth(self, figure: Figure, before: Number, after: Number) -> Iterator[Change]:
        """The change in a figure of which more is worse."""
        most = least = before
        if figure.scope == "steps":
            least, most = rescaled(before, self.old.steps, self.new.steps)
        if after > most:
            yield Change(figure, most, after, True, after - most, figure.tolerance.allowance(most))
        elif after < least:
            tolerated = figure.tolerance.allowance(after)
            yield Change(figure, least, after, False, least - after, tolerated)

    def displacement(self, figure: Figure, elsewhere: Number, floor: Number) -> Iterator[Change]:
        """The change in a figure whose fall is worse only so far as it turns up `elsewhere`.

        Less than `floor` must make up half of the fall, or it may be unrelated.
        """
        before, after = self.before[figure.name], self.after[figure.name]
        if (before - after) * elsewhere > 0:
            fall = abs(before - after)
            tolerated = max(figure.tolerance.allowance(min(before, after)), min(fall / 2, floor))
            yield Change(
                figure, before, after, after < before, min(fall, abs(elsewhere)), tolerated
            )

    def beyond_growth_of(self, name: str, changes: Iterable[Change]) -> Iterator[Change]:
        """Changes in figures that may keep pace with `name`, as when the model has more layers."""
        ratio = self.after.get(name, 0) / (self.before.get(name) or math.inf)
        for change in changes:
            share = math.ceil(change.before * (ratio - 1) - 0.5) if change.worse else 0
            yield replace(change, tolerated=change.tolerated + max(share, 0))

    def rise(self, *names: str) -> Number:
        return sum(self.after.get(name, 0) - self.before.get(name, 0) for name in names)


def rescaled(total: Number, steps: int, new_steps: int) -> tuple[Number, Number]:
    """The least and the most that a sum over `steps` comes to over `new_steps`."""
    if steps == new_steps or not (steps and new_steps):
        return total, total
    scaled = round(total * new_steps / steps, 6)
    return math.floor(scaled), math.ceil(scaled)

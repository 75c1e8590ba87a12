"""Turns decisions into findings: one for each cause, with its effects and its lines.

A figure only ever joins a finding that is at least as serious, so the verdict stays as decided.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from torchgate.judge import constants, seconds
from torchgate.judge.decide import Decided, Decision, Status, compare
from torchgate.judge.locate import FEW_EDITS, Locator, unique
from torchgate.model.report import Effect, Excuse, Finding
from torchgate.model.snapshot import Location
from torchgate.model.targets import is_virtual
from torchgate.model.units import amount, rounded, share
from torchgate.rules import FIGURES, kernel_causes
from torchgate.rules.figure import BeforeAfter, Change
from torchgate.rules.rule import COSTS, Kind, Reach
from torchgate.rules.weights import STEP_TIME

# A rise of more than this share is worth a note, even within its tolerance.
LARGE = 0.2
MAX_RISES = 5
_FROM_BASE = "Compared with the base, since the baseline would not show this."


@dataclass
class _Group:
    cause: Decision
    effects: list[Decision] = field(default_factory=list)
    seconds: float = 0.0


def explain(decided: Decided) -> Iterator[Finding]:
    def having(*statuses: Status) -> list[Decision]:
        return [each for each in counts if each.status in statuses]

    step = decided.decisions.get(STEP_TIME)
    counts = [each for each in decided.decisions.values() if each is not step]
    sides = decided.aligned.sides
    stored = Locator(sides.result, sides.old)
    inherited = _groups(having(Status.INHERITED), sides, stored)
    for group in _weighed(inherited, step, Status.INHERITED):
        yield _finding(group, stored)
    # Lines that the base added are not this change's.
    locator = Locator(sides.result, decided.base) if decided.base else stored
    groups = _groups(having(Status.FAILED, Status.NOTED, Status.NEGLIGIBLE), sides, locator)
    groups = _largest_first(groups, sides.new.steps)
    for group in groups:
        name = group.cause.change.figure.name
        group.effects += [each for each in having(Status.COVERED) if each.covered_by == name]
    groups = _weighed(groups, step, Status.FAILED, Status.NOTED, Status.COVERED)
    better = having(Status.IMPROVED)
    is_faster = step and not step.change.worse
    better += [step] if step and step.status is Status.IMPROVED else []
    if failing := [group for group in groups if group.cause.status is Status.FAILED]:
        failing[0].effects += better
    elif better:
        groups.append(_Group(better[0], better[1:], -step.change.size if step and is_faster else 0))
    yield from (_finding(group, locator) for group in groups)
    large = [each for each in having(Status.TOLERATED) if is_large(each.change)]
    if large and not failing:
        large.sort(key=lambda each: -_growth(each, sides.new.steps))
        cost = large[0].weight.seconds or 0
        note = _finding(_Group(large[0], large[1:], max(cost, 0)), locator)
        yield replace(note, message=f"{note.message}, within its tolerance", advice="")


def _weighed(groups: list[_Group], step: Decision | None, *statuses: Status) -> list[_Group]:
    """Give each its seconds. A step with one of `statuses` is an effect if they account for it."""
    step = step if step and step.status in statuses else None
    members = [(group.cause, *group.effects) for group in groups]
    found = seconds.shares(members, step)
    for group, own in zip(groups, found, strict=True):
        group.seconds = own
    if step is None:
        return groups
    rest = seconds.unexplained(step, members, found)
    causes = [g for g in groups if step.status in (g.cause.status, Status.COVERED) and g.seconds]
    is_explained = rest <= max(step.change.tolerated, step.own / 10)
    if causes and (is_explained or step.status is Status.COVERED):
        max(causes, key=lambda group: group.seconds).effects.insert(0, step)
    elif step.status is not Status.COVERED:
        others = sum(group.seconds for group in groups if group.cause.status is Status.NEGLIGIBLE)
        groups = [*groups, _Group(step, [], max(rest - others, 0))]
    return groups


def with_rises(finding: Finding, sides: BeforeAfter) -> Finding:
    """Add the figures that rose, however little, and the lines of those that rose most."""
    rises = [each for each in compare(sides).values() if each.change.worse]
    rises = [each for each in rises if each.change.figure.name in FIGURES]
    rises.sort(key=lambda each: -each.change.size / (each.change.before or each.change.size))
    locator = Locator(sides.result, sides.old)
    places = [at for each in rises[:2] for at in locator.locations(each.change.figure)[:2]]
    places += [*sides.result.edits[:FEW_EDITS], *finding.locations]
    return replace(
        finding,
        effects=tuple(effect_of(each.change) for each in rises[:MAX_RISES]),
        locations=unique(places),
    )


def is_large(change: Change) -> bool:
    figure = change.figure
    noticeable = change.size > max(LARGE * change.before, figure.tolerance.absolute / 4)
    return change.worse and change.before > 0 and noticeable and figure.severity != "ignore"


def _growth(decision: Decision, steps: int) -> float:
    """The rise as a share. Each step has one wait anyway, and a tiny figure weighs little."""
    change, figure = decision.change, decision.change.figure
    floor = (
        steps if figure.scope == "steps" else FIGURES.get(figure.name, figure).tolerance.absolute
    )
    return change.size / ((change.before + floor) or 1)


def _largest_first(groups: list[_Group], steps: int) -> list[_Group]:
    """Where no rule knows the cause, the cost that rose most gives the headline."""
    growth = partial(_growth, steps=steps)
    led = []
    for group in groups:
        cause = group.cause
        rivals = [
            each
            for each in group.effects
            if each.status is Status.FAILED
            and not (each.rule.names_cause or cause.rule.names_cause)
        ]
        if cause.rule.kind in COSTS:
            # Costs rise together, so only a far larger rise says more than the first one does.
            top = max([cause, *rivals], key=lambda e: growth(e) * (3 if e is cause else 1))
            led.append(_Group(top, [each for each in (cause, *group.effects) if each is not top]))
        elif work := [e for e in rivals if e.rule.kind is Kind.WORK and growth(e) > growth(cause)]:
            costs = [e for e in group.effects if e.rule.kind in COSTS and e is not work[0]]
            rest = [each for each in group.effects if each.rule.kind not in COSTS]
            led += [_Group(work[0], costs), _Group(cause, rest)]
        else:
            led.append(group)
    plain = [group for group in led if not group.cause.rule.names_cause]
    plain.sort(key=lambda group: growth(group.cause), reverse=True)
    return [group if group.cause.rule.names_cause else plain.pop(0) for group in led]


def _groups(decisions: list[Decision], sides: BeforeAfter, locator: Locator) -> list[_Group]:
    groups: list[_Group] = []
    for decision in decisions:
        causes = [group.cause for group in groups]
        candidates = (
            group
            for group in groups
            if decision.rule.kind in group.cause.rule.explains
            and (decision.status is not Status.FAILED or group.cause.status is Status.FAILED)
            and _follows(decision.change, group.cause, causes, sides, locator)
        )
        if group := next(candidates, None):
            group.effects.append(decision)
        else:
            groups.append(_Group(decision))
    return groups


def _follows(
    effect: Change, cause: Decision, causes: list[Decision], sides: BeforeAfter, locator: Locator
) -> bool:
    """Whether an effect that `cause` can set off is its doing, rather than other lines'."""
    figure, reach = effect.figure, cause.rule.reach
    local = reach is Reach.OWN_LINES
    if local and (clues := [each for each in locator.clues(figure.name) if each.locations]):
        lines = locator.lines_of(cause.change.figure)
        return not lines or all((c.locations[0].file, c.locations[0].line) in lines for c in clues)
    # A sync changes how the step's work is cut into graphs, but adds no work to other lines.
    by_line = local and figure.scope == "step"
    if reach is Reach.ANYWHERE or (not by_line and effect.size <= figure.apart_above):
        return True
    counted = figure.scope == "steps" and figure.unit == "count"
    if local and counted and not locator.result.sites:
        bounds = (
            each.rule.weigh(each.change, each.change.size, sides).effects
            for each in causes
            if not each.from_base
        )
        return effect.size <= sum(bound.get(figure.name, 0) for bound in bounds)
    lines = {
        line
        for each in ([cause] if by_line else causes)
        for line in locator.lines_of(each.change.figure)
    }
    elsewhere = sum(
        each.excess
        for each in locator.suspects(figure)
        if not each.site.depth and (each.site.at.file, each.site.at.line) not in lines
    )
    return elsewhere <= (0 if counted else effect.size / 2)


def _finding(group: _Group, locator: Locator) -> Finding:
    cause, result = group.cause, locator.result
    change, rule, figure = cause.change, cause.rule, cause.change.figure
    excuse: Excuse = "base" if cause.status is Status.INHERITED else ""
    minor = cause.status is Status.NOTED and figure == FIGURES.get(figure.name)
    if cause.status is Status.NOTED and not minor:
        excuse = "policy"
    places: tuple[Location, ...] = ()
    details: tuple[str, ...] = ()
    if change.worse and not minor:
        places = locator.locations(figure, rule.first_lines(change, locator))
        clues = list(dict.fromkeys(clue.text for clue in locator.clues(figure.name)))[:3]
        details = (*[_FROM_BASE] * cause.from_base, *clues, *rule.details(change, locator))
    advice = figure.advice or rule.advice_for(result) if change.worse else ""
    if change.worse and not (minor or rule.names_cause) and figure.scope == "step":
        costs = locator.baseline.cost, result.cost
        details += (*kernel_causes.longer(*costs),)
        if named := kernel_causes.of_rise(*costs):
            details, advice = (f"Most of the added time: {named.words}.", *details), named.advice
    if places and rule.kind in (*COSTS, Kind.UPLOADS) and constants.explain_rise(figure, locator):
        advice = constants.ADVICE
    if cause.status is Status.NEGLIGIBLE:
        own = (at for at in places if at.note != "edited")
        places, details, advice = tuple(own)[:1], (), ""
    cost = _cost(group) if is_virtual(result.target) and change.worse else ""
    return Finding(
        result.name,
        result.target,
        rule.id,
        "regression"
        if cause.status is Status.FAILED
        else "note"
        if change.worse
        else "improvement",
        f"{rule.headline(change, result)}, {_movement(change)}{rule.extent(figure, result)}{cost}",
        figure.name,
        change.before,
        change.after,
        advice=advice,
        locations=places,
        details=details,
        effects=tuple(effect_of(each.change) for each in group.effects),
        excuse=excuse,
        seconds=rounded(STEP_TIME, group.seconds) if is_virtual(result.target) else None,
    )


def _cost(group: _Group) -> str:
    step, is_negligible = group.cause.step, group.cause.status is Status.NEGLIGIBLE
    if group.cause.change.figure.name == STEP_TIME or not (
        step and (group.seconds or is_negligible)
    ):
        return ""
    return f", an estimated {share(group.seconds / step)} of a step"


def effect_of(change: Change) -> Effect:
    message = f"{change.figure.label} {_movement(change)}"
    return Effect(change.figure.name, change.before, change.after, message)


def _movement(change: Change) -> str:
    return " → ".join(amount(n, change.figure.unit) for n in (change.before, change.after))

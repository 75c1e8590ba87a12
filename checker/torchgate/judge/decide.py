"""Gives each figure its status. Nothing that comes later can change one."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from enum import Enum, auto

from torchgate.judge.methods import Aligned, align
from torchgate.model.baseline import Baseline
from torchgate.model.fields import Number, Severity
from torchgate.model.phases import SEARCH
from torchgate.model.policy import EPSILON
from torchgate.model.summary import family, summarise
from torchgate.model.targets import is_virtual
from torchgate.rules import FIGURE_RULES, FIGURES, PROBE, RULE_OF, prices
from torchgate.rules.builds import fresh_acceptances
from torchgate.rules.figure import BeforeAfter, Change
from torchgate.rules.phase import Period, Phase
from torchgate.rules.prices import STEP_TIME, Price
from torchgate.rules.rule import Case, FigureRule

_MILDEST_FIRST = ("ignore", "note", "fail")


class Status(Enum):
    FAILED = auto()
    # It would fail, but the base has all of it.
    INHERITED = auto()
    # Beyond its tolerance, with a severity of note.
    NOTED = auto()
    # Beyond its tolerance, but estimated to cost almost nothing.
    NEGLIGIBLE = auto()
    # Beyond its tolerance, by no more than a change that passed can bring.
    COVERED = auto()
    # Within its tolerance, or ignored by the policy.
    TOLERATED = auto()
    IMPROVED = auto()


@dataclass(frozen=True)
class Decision:
    rule: FigureRule
    change: Change
    status: Status
    # What is left of the change once others' allowances are taken off.
    own: Number
    covered_by: str = ""
    # Whether the change is from the base, because the baseline would have let it pass.
    from_base: bool = False
    # On a virtual chip: what it costs, and the seconds of the step that it is a change from.
    price: Price | None = None
    step: Number = 0


@dataclass(frozen=True)
class Decided:
    """A figure that did not move has no decision."""

    decisions: dict[str, Decision]
    # What the baseline holds and this run lacks, with how much that matters.
    lost: dict[str, Severity]
    aligned: Aligned
    # The base's figures, if they show that the change itself made a failing figure worse.
    base: Baseline | None = None
    # Changes beyond a tolerance from what an older method stored, with no base to judge them by.
    inconclusive: tuple[Change, ...] = ()

    @property
    def fails(self) -> bool:
        failed = any(each.status is Status.FAILED for each in self.decisions.values())
        return failed or "fail" in self.lost.values()


def decide(case: Case, baseline: Baseline) -> Decided:
    """Judge a result against its baseline and, if another commit was measured, against that."""
    current = summarise(case.result)
    aligned = align(baseline, current, case)
    decisions = compare(aligned.sides)
    decided = Decided(decisions, _lost(aligned.sides, case), aligned)
    outdated = [
        decisions.pop(name)
        for name, each in list(decisions.items())
        if aligned.is_outdated(name, each.rule) and each.status is not Status.TOLERATED
    ]
    beyond = tuple(e.change for e in outdated if e.status in (Status.FAILED, Status.IMPROVED))
    if not (case.base and case.result.base and case.result.base.commit):
        return replace(decided, inconclusive=beyond)
    base = summarise(case.base)
    step = align(base, current, case).sides
    added = compare(step)
    had = compare(align(baseline, base, replace(case, result=case.base)).sides)
    for name, decision in decisions.items():
        # Not even a tolerated rise is excused, or each change could add one more.
        grew = name in added and added[name].change.worse and added[name].own > EPSILON
        inherited = name in had and had[name].change.worse and not grew
        if decision.status is Status.FAILED and inherited and case.base_can_excuse:
            decisions[name] = replace(decision, status=Status.INHERITED)
    for name, decision in added.items():
        fails = name in decisions and decisions[name].status is Status.FAILED
        if decision.status is Status.FAILED and not (fails or _is_intended(name, case, baseline)):
            decisions[name] = replace(decision, from_base=True)
        elif decision.status is not Status.FAILED and aligned.is_outdated(name, decision.rule):
            decisions[name] = decision
    order = {rule: place for place, rule in enumerate(FIGURE_RULES)}
    ordered = dict(sorted(decisions.items(), key=lambda item: order[item[1].rule]))
    moved = any(each.from_base or name in had for name, each in ordered.items())
    # A base that has some of the change in it cannot show that a figure has not moved.
    failed = {name for name, each in ordered.items() if each.status is Status.FAILED}
    unknown = tuple(e for e in beyond if case.result.base.borrowed and e.figure.name not in failed)
    return replace(decided, decisions=ordered, base=base if moved else None, inconclusive=unknown)


def compare(sides: BeforeAfter) -> dict[str, Decision]:
    """If a tolerated change raises a later figure, that much of the rise is tolerated too."""
    old, new = sides.old, sides.new
    is_alike = (old.fallback_ops, old.steps, old.phases) == (
        new.fallback_ops,
        new.steps,
        new.phases,
    )
    if is_alike and sides.before == sides.after:
        return {}
    decisions: dict[str, Decision] = {}
    allowed: dict[str, Number] = defaultdict(int)
    allowed_by: dict[str, str] = {}
    excused: dict[str, Number] = defaultdict(int)
    for rule in FIGURE_RULES:
        for change in rule.changes(sides):
            name = change.figure.name
            own = change.size - (allowed[name] if change.worse else 0)
            status, names = _status(change, own), (name, rule.id)
            price = prices.price_of(change, sides) if is_virtual(sides.result.target) else None
            if status is Status.FAILED and price and prices.is_negligible(price, names, sides):
                status = Status.NEGLIGIBLE
            if status is Status.FAILED and change.is_minor and not sides.settings.mentions(*names):
                status = Status.NEGLIGIBLE
            step = sides.before.get(STEP_TIME, 0)
            by = allowed_by.get(name, "")
            decisions[name] = Decision(rule, change, status, own, by, price=price, step=step)
            if status is not Status.FAILED and own > 0:
                effects = dict(rule.allowed_effects(change, own, sides))
                if (
                    price
                    and change.seconds is None
                    and _is_let_through(change, status, names, sides)
                ):
                    most = prices.excusable(change, price, sides)
                    effects[STEP_TIME] = max(most - excused[price.source], 0)
                    excused[price.source] += effects[STEP_TIME]
                for other, most in effects.items():
                    allowed[other] += most
                    if most:
                        allowed_by.setdefault(other, name)
    return decisions


def _is_let_through(
    change: Change, status: Status, names: tuple[str, ...], sides: BeforeAfter
) -> bool:
    """Whether a rise passes only by the policy, which so lets the step take that much longer."""
    default = FIGURES.get(change.figure.name, change.figure).tolerance
    is_beyond = change.worse and change.size > default.allowance(change.before) + EPSILON
    return is_beyond and status is not Status.COVERED and sides.settings.mentions(*names)


def _status(change: Change, own: Number) -> Status:
    limit = change.tolerated + EPSILON
    if change.size <= limit or change.figure.severity == "ignore":
        return Status.TOLERATED
    if not change.worse:
        return Status.IMPROVED
    if own <= limit:
        return Status.COVERED
    return Status.FAILED if change.figure.severity == "fail" else Status.NOTED


def _lost(sides: BeforeAfter, case: Case) -> dict[str, Severity]:
    """Losing a figure is as serious as its rise would be, unless the policy or a flag says less."""
    lost: dict[str, Severity] = {}
    result = case.result
    for name in FIGURES:
        if name in sides.before and name not in sides.after:
            asked = result.unmeasured.get(name) in result.skipped
            severities = (
                sides.configured(FIGURES[name], RULE_OF[name].id).severity,
                "note" if asked else case.settings.severity(PROBE) or "fail",
            )
            lost[name] = min(severities, key=_MILDEST_FIRST.index)
    if sides.old.phases and sides.old.phases.found and result.phases is None:
        severities = (
            case.settings.severity(Phase.id) or "fail",
            "note"
            if result.unmeasured.get(SEARCH) in result.skipped
            else case.settings.severity(PROBE) or "fail",
        )
        lost[SEARCH] = min(severities, key=_MILDEST_FIRST.index)
    return lost


def _is_intended(name: str, case: Case, baseline: Baseline) -> bool:
    """Whether the change accepts a rise from the base, or its baseline leaves the figure out."""
    if name in fresh_acceptances(case.result, baseline):
        return True
    if name in RULE_OF and not RULE_OF[name].is_stored(name, baseline):
        return True
    is_phase = family(name) in (Phase.id, Period.id)
    stored = case.result.base.stored if case.result.base else None
    if is_phase and None in (baseline.phases, (stored or baseline).phases):
        return True
    if stored is None:
        return False
    earlier = replace(baseline, **vars(stored))
    if not (stored.counters or stored.cost) or (
        name in RULE_OF and not RULE_OF[name].is_stored(name, earlier)
    ):
        return True
    raised = compare(align(earlier, baseline, case).sides).get(name)
    return raised is not None and raised.change.worse

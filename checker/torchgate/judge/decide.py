"""Gives each figure its status. Nothing that comes later can change one.

- Is within the figure's tolerance: Passes.
- Is within it once the effects of causes that passed are taken off: Passes.
- Has the severity `note`: A note.
- Has a known cost that is negligible, and the policy sets nothing for its figure or rule: A note.
  The limits are in seconds on a virtual chip, and in shares of a step for a phase elsewhere.
- Is work or an upload, and the chip now waits so much less for the host that the job is faster: A
  note, unless the policy sets something for it.
- Any other: Fails.

A phase's own figures have the step's tolerances, and 5% for its time. It may grow as much as the
step or its period does, and take over work that the step or another phase no longer does. One that
could be counted to its end and no longer can fails.
"""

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
from torchgate.rules import FIGURE_RULES, FIGURES, PROBE, RULE_OF, input_times
from torchgate.rules.builds import fresh_acceptances
from torchgate.rules.figure import BeforeAfter, Change, Weight
from torchgate.rules.growth import Growth
from torchgate.rules.leak import Leak
from torchgate.rules.memory import Memory
from torchgate.rules.phase import Period, Phase
from torchgate.rules.rule import COSTS, Case, FigureRule, Kind
from torchgate.rules.stage import Runs, Stage
from torchgate.rules.weights import STEP_TIME

_MILDEST_FIRST = ("ignore", "note", "fail")

# What rises when the chip takes work over from the host, and the rules that this cannot excuse.
_MOVABLE, _LASTING = COSTS | {Kind.UPLOADS}, (Memory, Growth, Leak)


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


# For the cost of an ordinary step that gives way to later stages, in a run that costs the same.
_IN_PASSING = {Status.FAILED: Status.NEGLIGIBLE, Status.IMPROVED: Status.TOLERATED}


@dataclass(frozen=True)
class Decision:
    rule: FigureRule
    change: Change
    status: Status
    # What is left of the change, once the effects of others that passed are taken off.
    own: Number
    weight: Weight
    covered_by: str = ""
    # On a virtual chip: the seconds of the step that it is a change from.
    step: Number = 0
    # Whether the change is from the base, because the baseline would have let it pass.
    from_base: bool = False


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
    inputs = input_times.deciding(case.result, baseline, case.settings)
    is_moved = bool(inputs and inputs.is_moved_to_chip)
    decisions = compare(aligned.sides, is_moved)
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
    added = compare(step, is_moved)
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
    return replace(
        decided, decisions=ordered, base=step.old if moved else None, inconclusive=unknown
    )


def compare(sides: BeforeAfter, is_moved_to_chip: bool = False) -> dict[str, Decision]:
    """Judges the ordinary step and each phase."""
    old, new = sides.old, sides.new
    is_alike = (old.fallback_ops, old.steps, old.phases) == (
        new.fallback_ops,
        new.steps,
        new.phases,
    )
    if is_alike and sides.before == sides.after:
        return {}
    decisions: dict[str, Decision] = {}
    # For each figure: what the changes that passed add to it, by source, and the first of those.
    brought: dict[str, dict[str, Number]] = defaultdict(dict)
    brought_by: dict[str, str] = {}
    step, is_passing = sides.before.get(STEP_TIME, 0), Runs(sides).is_unchanged
    for rule in FIGURE_RULES:
        for change in rule.changes(sides):
            name = change.figure.name
            own = change.size - change.worse * sum(brought[name].values())
            weight = rule.weigh(change, max(own, 0), sides)
            # A figure for which the policy has a tolerance or a severity is strict.
            is_repaid = (
                is_moved_to_chip and rule.kind in _MOVABLE and not isinstance(rule, _LASTING)
            )
            is_negligible = weight.is_negligible or is_repaid
            is_negligible &= not sides.settings.mentions(name, rule.id)
            status = _status(change, own, is_negligible)
            if is_passing and rule.kind in COSTS and not isinstance(rule, Memory):
                status = _IN_PASSING.get(status, status)
            decisions[name] = Decision(
                rule, change, status, own, weight, brought_by.get(name, ""), step
            )
            for other, most in (
                weight.effects.items() if status is not Status.FAILED and own > 0 else ()
            ):
                source = weight.source or name
                brought[other][source] = max(brought[other].get(source, most), most)
                if most:
                    brought_by.setdefault(other, name)
    return decisions


def _status(change: Change, own: Number, is_negligible: bool) -> Status:
    limit = change.tolerated + EPSILON
    if change.size <= limit or change.figure.severity == "ignore":
        return Status.TOLERATED
    if not change.worse:
        return Status.IMPROVED
    if own <= limit:
        return Status.COVERED
    if change.figure.severity != "fail":
        return Status.NOTED
    return Status.NEGLIGIBLE if is_negligible else Status.FAILED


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
    is_phase = family(name) in (Phase.id, Period.id, Stage.id)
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

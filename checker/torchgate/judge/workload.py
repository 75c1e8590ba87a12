"""Judges one workload, over all its ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from torchgate.judge import gaps
from torchgate.judge.decide import decide
from torchgate.judge.effects import fold_times
from torchgate.judge.estimated import estimated
from torchgate.judge.explain import explain, with_rises
from torchgate.judge.locate import Locator
from torchgate.judge.methods import align
from torchgate.judge.proofs import with_proof
from torchgate.model.baseline import Baseline
from torchgate.model.phases import SEARCH
from torchgate.model.policy import Policy
from torchgate.model.report import STATUSES, Finding, Row
from torchgate.model.snapshot import Failure, Location, Result
from torchgate.model.summary import for_rank, slowest, summarise
from torchgate.model.targets import is_virtual
from torchgate.model.units import amount, plural
from torchgate.rules import FIGURES, RESULT_RULES, input_times
from torchgate.rules.does_not_fit import DoesNotFit
from torchgate.rules.notes import MissingKernel
from torchgate.rules.rule import Case, ResultRule
from torchgate.rules.samples import earlier_cost, has_unknown_inputs, with_cause

_FIRST = DoesNotFit.id, MissingKernel.id


def case_of(result: Result, baseline: Baseline | None, policy: Policy) -> Case:
    own = for_rank(baseline, result.rank) if baseline and baseline.ranks else baseline
    settings = policy.settings(result.name)
    return Case(result, own, settings, policy.renames, base_can_excuse(result, baseline))


def judge(
    ranks: Sequence[Result], baseline: Baseline | None, policy: Policy
) -> tuple[list[Finding], Row]:
    whole = case_of(slowest(ranks), baseline, policy)
    result = whole.result
    row = Row(result.name, result.target)
    for rule in RESULT_RULES:
        row = rule.show(whole, row)
    if problem := blocking_error(ranks, baseline):
        return [problem], row
    if is_virtual(result.target):
        row = replace(row, estimate=estimated(whole))
    findings = list(_about_base(result))
    if baseline is None:
        places = (result.at,) if result.at else ()
        new = Finding(result.name, result.target, "baseline", "new", "has no baseline")
        findings.append(replace(new, advice="Record one and commit it.", locations=places))
    if len(ranks) == 1:
        findings += _one_rank(whole)
    else:
        findings += _over_ranks([case_of(each, baseline, policy) for each in ranks])
    findings += judgements(whole, [rule for rule in RESULT_RULES if not rule.by_rank])
    findings = _without_false_gains([with_cause(each, whole) for each in findings], whole)
    return [with_proof(each, result) for each in fold_times(findings)], row


def _without_false_gains(findings: list[Finding], case: Case) -> list[Finding]:
    """A cheaper step is no gain if it may have fewer samples, or if the host now does its work."""
    sides = input_times.deciding(case.result, case.baseline, case.settings)
    is_moved = sides and sides.state != "faster" and sides.new.waits and not sides.is_shorter
    if is_moved or has_unknown_inputs(earlier_cost(case), case.result.cost):
        return [each for each in findings if each.status != "improvement"]
    return findings


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """By status, then `_FIRST`, then by seconds, which each on a virtual chip gets."""
    weighed = (
        replace(each, seconds=each.seconds or 0) if is_virtual(each.target) else each
        for each in findings
    )
    return sorted(
        weighed,
        key=lambda f: (STATUSES.index(f.status), f.rule not in _FIRST, -abs(f.seconds or 0)),
    )


def judgements(case: Case, rules: Sequence[ResultRule]) -> Iterator[Finding]:
    for judgement in (judgement for rule in rules for judgement in rule.judge(case)):
        if judgement.located_by:
            locator = Locator(case.result, Baseline(case.result.name, case.result.target))
            yield replace(judgement.finding, locations=locator.locations(judgement.located_by))
        elif judgement.with_rises and (old := summarise(case.base) if case.base else case.baseline):
            yield with_rises(judgement.finding, align(old, summarise(case.result), case).sides)
        else:
            yield judgement.finding


def blocking_error(ranks: Sequence[Result], baseline: Baseline | None) -> Finding | None:
    """Why a workload can be neither judged nor stored."""
    if failed := [each for each in ranks if each.error]:
        return failure(failed[0])
    result, now = ranks[0], ranks[0].environment
    if baseline is None or (
        (not now.device or baseline.device.lower() in ("", now.device.lower()))
        and (not now.devices or baseline.devices in (0, now.devices))
    ):
        return None
    return Finding(
        result.name,
        result.target,
        "device",
        "error",
        f"ran on {now.devices} × {now.device}, but its baseline is for "
        f"{baseline.devices} × {baseline.device}",
        advice="Keep the two setups apart with --variant NAME. If the old one is gone, delete its "
        "baseline file and update.",
    )


def failure(result: Result) -> Finding:
    error = result.error or Failure("has no target")
    lines = error.detail.splitlines()[-12:]
    while lines[1:] and lines[0].startswith("    "):
        del lines[0]
    return Finding(
        result.name,
        result.target,
        "workload",
        "error",
        error.message,
        advice=error.advice,
        locations=(*error.locations, *_most_syncs(result)),
        details=(*_seen_before_the_error(result), *lines),
    )


def _seen_before_the_error(result: Result) -> Iterator[str]:
    for kind, steps in (("warm-up", result.warmup), ("steady", result.steady)):
        counts = [
            f"{FIGURES[name].label if name in FIGURES else name} {amount(sum(series))}"
            for name, series in (steps.counts | steps.fallback_ops).items()
            if any(series) and not name.startswith("bytes")
        ]
        if steps.steps:
            had = f", with {', '.join(counts)}" if counts else ""
            yield f"It had finished {plural(steps.steps, f'{kind} step')}{had}."


def _most_syncs(result: Result) -> list[Location]:
    inner = [each for each in result.sites if not each.depth and each.figures.get("host_syncs")]
    inner.sort(key=lambda each: -each.figures["host_syncs"])
    return [replace(each.at, note="most host syncs at") for each in inner[:1]]


def package_changes(result: Result, baseline: Baseline | None) -> list[str]:
    old, new = baseline.packages if baseline else {}, result.environment.packages
    return [
        f"{name} {old[name]} → {new[name]}"
        for name in sorted(old)
        if new.get(name, old[name]) != old[name]
    ]


def base_can_excuse(result: Result, baseline: Baseline | None) -> bool:
    """Only other code on the baseline's packages shows that a regression was already there."""
    base = result.base
    if base is None or base.result is None or not base.commit or base.borrowed:
        return False
    return not any(package_changes(side, baseline) for side in (result, base.result))


def _one_rank(case: Case) -> Iterator[Finding]:
    if case.baseline is None:
        yield from gaps.unmeasured(case.result, {}, case.settings)
    else:
        decided = decide(case, case.baseline)
        # A baseline without phases does not ask for the search.
        skipped = (*case.result.skipped, *[SEARCH] * (case.baseline.phases is None))
        yield from gaps.unmeasured(
            replace(case.result, skipped=skipped), decided.lost, case.settings
        )
        yield from explain(decided) if decided.decisions else ()
        yield from gaps.older_methods(case.result, decided.inconclusive)
        yield from gaps.renamed(decided.aligned.sides)
    yield from judgements(case, [rule for rule in RESULT_RULES if rule.by_rank])


def _over_ranks(cases: Sequence[Case]) -> Iterator[Finding]:
    groups: dict[tuple[str, str, str], dict[int, Finding]] = defaultdict(dict)
    for case in cases:
        for finding in _one_rank(case):
            groups[finding.rule, finding.metric, finding.status][case.result.rank] = finding
    for group in groups.values():
        worst = max(group.values(), key=lambda finding: finding.current or 0)
        names = ", ".join(map(str, list(group)[:16]))
        where = (
            "On every rank." if len(group) == len(cases) else f"On rank {names} of {len(cases)}."
        )
        yield replace(worst, details=(where, *worst.details))


def _about_base(result: Result) -> Iterator[Finding]:
    if result.base and result.base.problem:
        message = f"judged against the stored baseline, since the base {result.base.problem}"
        yield Finding(result.name, result.target, "base", "note", message)
    if result.base and result.base.result:
        for probe, reason in result.base.result.unavailable.items():
            if probe not in result.unavailable:
                message = f"the base's {probe} probe gave nothing to compare with: {reason}"
                yield Finding(result.name, result.target, "base", "note", message)
    if result.base and result.base.borrowed:
        message = f"the base excuses nothing, since it {result.base.borrowed}"
        advice = "Install the project with `pip install -e`, and open its files by relative paths."
        yield Finding(result.name, result.target, "base", "note", message, advice=advice)

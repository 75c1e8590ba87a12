"""Plans which baselines to write or remove."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from torchgate.judge import gaps, typos, workload
from torchgate.judge.decide import Status, decide
from torchgate.judge.explain import is_large
from torchgate.judge.merge import Run
from torchgate.model.baseline import Baseline, Key
from torchgate.model.counts import FALLBACK_OPS, OP_COUNTERS
from torchgate.model.fields import Number
from torchgate.model.phases import SEARCH
from torchgate.model.policy import Policy
from torchgate.model.report import Finding
from torchgate.model.sizes import samples_ratio
from torchgate.model.snapshot import Result
from torchgate.model.summary import family, figures_of, slowest, summarise_ranks
from torchgate.rules import FIGURES, RESULT_RULES, RULE_OF, WORST_FIRST, builds
from torchgate.rules.figure import rescaled
from torchgate.rules.phase import Period, Phase
from torchgate.rules.samples import Samples
from torchgate.rules.stage import Stage

MAX_PATTERNS = 3


@dataclass(frozen=True)
class Plan:
    write: tuple[Baseline, ...]
    orphans: tuple[Key, ...]
    left_out: tuple[Finding, ...]
    # What the written baselines do not guard, or guard by figures that this run lacked.
    warnings: tuple[Finding, ...] = ()
    # In a few words, the recompiles, fallbacks and leaks that a baseline would accept.
    slow_patterns: Mapping[Key, str] = field(default_factory=dict)
    # Incidental figures that moved too little for a check to mention.
    drifted: Mapping[Key, Collection[str]] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        return not self.left_out and all(each.status != "error" for each in self.warnings)


def plan(run: Run, baselines: Mapping[Key, Baseline], policy: Policy, timings: bool) -> Plan:
    """With `timings`, stored times are rewritten even where no change is confirmed."""
    left_out = [*run.problems, *map(workload.failure, run.broken)]
    if any(not problem.workload for problem in run.problems):
        return Plan((), (), tuple(left_out))
    doubtful = {(problem.target, problem.workload) for problem in run.problems}
    write, warnings = [], list(typos.unmatched(run, baselines, policy))
    slow_patterns, drifted = {}, {}
    for key, ranks in run.results.items():
        if problem := workload.blocking_error(ranks, baselines.get(key)):
            left_out.append(problem)
        elif key not in doubtful:
            new, gaps_in_it = _updated(ranks, baselines.get(key), policy, timings)
            warnings += gaps_in_it
            # A baseline without a failed probe's figures would gate less than it seems to.
            if any(
                each.status == "error" and each.metric in slowest(ranks).unavailable
                for each in gaps_in_it
            ):
                continue
            write.append(new)
            drifted[key] = _drifted(ranks, baselines.get(key), policy)
            slow_patterns[key] = _slow_patterns(slowest(ranks), policy)
    orphans = tuple(run.orphans(baselines))
    return Plan(tuple(write), orphans, tuple(left_out), tuple(warnings), slow_patterns, drifted)


def as_judged(new: Baseline, old: Baseline, drifted: Collection[str]) -> Baseline:
    """`new` without the differences from `old` that a harmless refactor makes.

    Lines, ops and graphs only explain a finding, so they are renewed with the next judged change.
    """
    kept = {*drifted, *(read for name in {*drifted} - {SEARCH} for read in RULE_OF[name].reads)}
    return replace(
        new,
        cost={k: n for k, n in new.cost.items() if family(k) not in kept}
        | {k: n for k, n in old.cost.items() if family(k) in kept},
        phases=old.phases if SEARCH in drifted else new.phases,
        input=old.input if _but_for_slack(old) == _but_for_slack(new) else new.input,
        timeline=old.timeline or new.timeline,
        sites=old.sites or new.sites,
        ops=old.ops or new.ops,
        code=old.code or new.code,
        graphs=old.graphs or new.graphs,
    )


def _but_for_slack(baseline: Baseline) -> object:
    """The slack follows the step's time."""
    return baseline.input and replace(baseline.input, slack=0)


def _drifted(ranks: Sequence[Result], old: Baseline | None, policy: Policy) -> set[str]:
    if old is None or ranks[1:]:
        return set()
    decisions = decide(workload.case_of(replace(ranks[0], base=None), old, policy), old).decisions
    moved = {name for name in old.cost if name in FIGURES and FIGURES[name].incidental}
    small = {
        name
        for name, each in decisions.items()
        if each.status is Status.TOLERATED and not is_large(each.change)
    }
    was, now = old.phases, ranks[0].phases
    is_alike = (
        was
        and now
        and (len(was.found), was.unreached) == (len(now.found), len(now.unreached))
        and ([e.start for e in was.stages], was.length)
        == ([e.start for e in now.stages], now.length)
        and all(
            name in small for name in decisions if family(name) in (Phase.id, Period.id, Stage.id)
        )
    )
    return moved & small | ({SEARCH} if is_alike else set())


def _slow_patterns(result: Result, policy: Policy) -> str:
    settings = policy.settings(result.name)
    found = [
        pattern.message.partition(", ")[0]
        for rule in WORST_FIRST
        if rule.warns_in_update and settings.severity(rule.id) != "ignore"
        for pattern in rule.slow_patterns(result, settings)
    ]
    more = [f"and {len(found) - MAX_PATTERNS} more"] if found[MAX_PATTERNS:] else []
    return "; ".join([*found[:MAX_PATTERNS], *more])


def _updated(
    ranks: Sequence[Result], old: Baseline | None, policy: Policy, timings: bool
) -> tuple[Baseline, list[Finding]]:
    result, new = slowest(ranks), summarise_ranks(ranks)
    if old:
        new = _keeping(old, new, result)
    case = workload.case_of(result, new, policy)
    assert case.baseline
    decided = decide(case, case.baseline)
    for name, decision in decided.decisions.items():
        if decision.from_base:
            new = builds.accept(new, result, name)
    for rule in RESULT_RULES:
        new = rule.update(case, new, timings)
    warnings = [
        *gaps.unmeasured(result, decided.lost, case.settings),
        *workload.judgements(
            replace(case, baseline=old if old and old.phases else None),
            [rule for rule in RESULT_RULES if rule.warns_in_update],
        ),
    ]
    return new, warnings


def _keeping(old: Baseline, new: Baseline, result: Result) -> Baseline:
    """Add what people wrote, and all that this run did not measure, so that it stays gated."""

    def scaled(table: Mapping[str, Number]) -> dict[str, Number]:
        return {
            name: value
            if family(name) in FIGURES and FIGURES[family(name)].scope != "steps"
            else rescaled(value, old.steps, new.steps)[1]
            for name, value in table.items()
        }

    measured, samples = figures_of(new, {}), samples_ratio(old.cost, new.cost)
    lost = {name for name in figures_of(old, {}) if name in FIGURES and name not in measured}
    no_counters = OP_COUNTERS in result.unmeasured
    counts = {name: n for name, n in figures_of(replace(old, cost={}), {}).items() if name in lost}
    counts |= {name: n for name, n in old.counters.items() if no_counters and name not in FIGURES}
    # A rule's unjudged figures stay with those that it judges.
    beside = {name for each in lost for name in RULE_OF[each].reads}
    beside |= set(Samples.reads) if "trace" in result.unavailable else set()
    gone = (lost | beside | result.unmeasured.keys()) - measured.keys()
    fallbacks = scaled(old.fallback_ops) if FALLBACK_OPS in result.unmeasured else {}
    ranks = {
        rank: kept | new.ranks.get(rank, {})
        for rank, own in old.ranks.items()
        if (
            kept := {
                k: n
                for k, n in scaled(own).items()
                if k in {*counts, *fallbacks} or family(k) in gone
            }
        )
    }
    return replace(
        new,
        note=old.note,
        device=new.device or old.device,
        devices=new.devices or old.devices,
        packages=new.packages or old.packages,
        counters=scaled(counts) | new.counters,
        fallback_ops=fallbacks | new.fallback_ops,
        ranks=new.ranks | ranks,
        cost={name: n for name, n in old.cost.items() if family(name) in gone} | new.cost,
        methods={name: n for name, n in old.methods.items() if name in lost} | new.methods,
        ops=new.ops or (old.ops if lost else {}),
        timeline=new.timeline or (old.timeline if lost else {}),
        graphs=new.graphs or (old.graphs if lost else ()),
        sites=old.sites if lost and not (result.ops or result.graphs) else new.sites,
        phases=old.phases if SEARCH in result.unmeasured else new.phases,
        input=old.input if samples == 1 else None,
        # Other machines' entries now stand for a step with these samples.
        timing=tuple(
            replace(e, median=float(f"{e.median * samples:.3g}")) if samples != 1 else e
            for e in old.timing
        ),
        instructions=tuple(
            replace(e, total=round(e.total * samples)) if samples != 1 else e
            for e in old.instructions
        ),
        accepted=old.accepted,
    )

"""Profiles a run: the slow patterns that need no baseline, and where each cost lies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import TypeVar

from torchgate.estimate import MOST_WITH_CONVOLUTIONS, RANGES
from torchgate.judge import check, gaps, slow_patterns, workload
from torchgate.judge.estimated import throughput
from torchgate.judge.locate import share_of
from torchgate.judge.merge import Run
from torchgate.model import unpriced
from torchgate.model.fields import Number
from torchgate.model.phases import as_phase
from torchgate.model.policy import Policy
from torchgate.model.profile import (
    PROFILE_VERSION,
    Breakdown,
    LineShare,
    ModuleShare,
    Profile,
    Ranking,
    StepEstimate,
)
from torchgate.model.report import Finding
from torchgate.model.sizes import INPUT_TIME
from torchgate.model.snapshot import Result, Site
from torchgate.model.summary import slowest
from torchgate.model.targets import is_virtual_tpu
from torchgate.model.units import Unit, rounded
from torchgate.rules import RESULT_RULES, WORST_FIRST, input_times, library_advice
from torchgate.rules.input_bound import InputBound

MAX_ROWS = 8
MAX_INSIDE = 4
MIN_SHARE = 0.005
S = TypeVar("S", LineShare, ModuleShare)
_BEHIND_INPUT = "The job gains that only once its input keeps up."


@dataclass(frozen=True)
class _Cost:
    metric: str
    label: str
    unit: Unit
    # Figures of the probe that gives it, if it is not one itself.
    counted_with: tuple[str, ...] = ()


# Of each group, the first that was measured.
_COSTS = (
    [
        _Cost("step_time", "estimated step time", "seconds"),
        _Cost("device_time", "estimated device time", "seconds"),
    ],
    [_Cost("flops", "FLOPs", "flops")],
    [
        _Cost("bytes_moved", "bytes moved", "bytes"),
        _Cost("result_bytes", "bytes made", "bytes", ("dispatched_ops", "traced_ops")),
    ],
    [_Cost("kernels", "kernels", "count")],
    [
        _Cost("peak_memory", "memory at the peak", "bytes"),
        _Cost("output_bytes", "memory kept after the step", "bytes"),
    ],
)


def profile(run: Run, policy: Policy) -> Profile:
    findings = [*run.problems, *map(workload.failure, run.broken), *check.nothing_measured(run)]
    breakdowns = []
    for ranks in run.results.values():
        if problem := workload.blocking_error(ranks, None):
            findings.append(problem)
        else:
            findings += map(library_advice.fitted, _findings(ranks, policy))
            breakdowns.append(_breakdown(slowest(ranks)))
    order = {rule.id: number for number, rule in enumerate(WORST_FIRST)}
    findings.sort(key=lambda each: order.get(each.rule, 0))
    findings = workload.worst_first(findings)
    return Profile(PROFILE_VERSION, tuple(findings), tuple(breakdowns), run.commit)


def _findings(ranks: Sequence[Result], policy: Policy) -> Iterator[Finding]:
    result = slowest(ranks)
    worst: dict[tuple[str, str], Finding] = {}
    for found in (
        f for each in ranks for f in slow_patterns.findings(each, policy.settings(each.name))
    ):
        key = found.rule, found.metric
        worst[key] = max(worst.get(key, found), found, key=lambda each: each.current or 0)
    side = input_times.side_of(result)
    hidden = (_BEHIND_INPUT,) if side and side.waits and side.is_held_by_workers else ()
    yield from (
        replace(e, details=(*e.details, *hidden)) if e.seconds else e for e in worst.values()
    )
    if policy.settings(result.name).severity(InputBound.id) != "ignore":
        yield from InputBound().standing(result)
    standing = [rule for rule in RESULT_RULES if rule.warns_in_update]
    notes = workload.judgements(workload.case_of(result, None, policy), standing)
    yield from (each for each in notes if all(rule != each.rule for rule, _ in worst))
    # What was not looked for must not read as clean.
    asked_for = result.unavailable.keys() - result.skipped
    for gap in gaps.unmeasured(result, {}, policy.settings(result.name)):
        yield replace(gap, status="error") if asked_for else gap


def _breakdown(result: Result) -> Breakdown:
    measured = (next(filter(None, (_ranking(result, c) for c in group)), None) for group in _COSTS)
    return Breakdown(
        result.name,
        result.target,
        result.steady.steps,
        tuple(filter(None, measured)),
        result.memory,
        result.timing.median if result.timing else None,
        result.loop,
        result.cost.get("kernels"),
        result.cost.get("device_memory"),
        result.fit.capacity if result.fit else None,
        _estimate(result),
        result.phases.found if result.phases else (),
        as_phase(result.cost),
        result.phases.stages if result.phases else (),
        throughput(result),
        result.cost.get(INPUT_TIME, 0) if result.input else None,
        round(result.input.cost.start, 1) if result.input else None,
    )


def _estimate(result: Result) -> StepEstimate | None:
    cost = result.cost
    if not (result.timeline and cost.get("step_time")):
        return None
    factors = RANGES["xla" if is_virtual_tpu(result.target) else "cuda"]
    convolutions = sum(n for k, n in _parts(cost, "kernel_time").items() if "convolution" in k)
    if cost.get("saved_bytes") and convolutions > cost["step_time"] / 4:
        factors = factors[0], MOST_WITH_CONVOLUTIONS
    most = result.timeline.peak_flops * cost["step_time"]
    return StepEstimate(
        cost["step_time"],
        cost.get("device_time", 0),
        cost.get("host_time", 0),
        _parts(cost, "step_time"),
        round(cost["flops"] / most, 4) if most and "flops" in cost else None,
        unpriced.share(cost),
        _parts(cost, "basis_time"),
        tuple(rounded("step_time", cost["step_time"] * each) for each in factors),
    )


def _parts(cost: Mapping[str, Number], figure: str) -> dict[str, Number]:
    """Largest first."""
    own = sorted((name for name in cost if name.startswith(f"{figure}.")), key=lambda n: -cost[n])
    return {name.partition(".")[2]: cost[name] for name in own}


def _ranking(result: Result, cost: _Cost) -> Ranking | None:
    def share(figures: Mapping[str, Number]) -> Number:
        return share_of(figures, (cost.metric,))

    own = [(share(site.own or site.figures), site) for site in result.sites if not site.depth]
    total = max(result.cost.get(cost.metric, 0), sum(amount for amount, _ in own))
    # A probe that failed midway has left the lines with only a part.
    is_partial = not result.unmeasured.keys().isdisjoint((cost.metric, *cost.counted_with))
    if is_partial or not any(amount for amount, _ in own):
        return None

    def largest(shares: Iterable[S], most: int = MAX_ROWS) -> tuple[S, ...]:
        notable = (each for each in shares if each.amount >= MIN_SHARE * total)
        return tuple(sorted(notable, key=lambda each: -each.amount)[:most])

    def line(amount: Number, site: Site) -> LineShare:
        inside = (LineShare(each.at, share(each.figures)) for each in site.inside)
        return LineShare(site.at, amount, largest(inside, MAX_INSIDE))

    modules = largest(ModuleShare(name, share(each)) for name, each in result.modules.items())
    return Ranking(cost.metric, cost.label, cost.unit, total, largest(starmap(line, own)), modules)

"""Plans which baselines to write or remove."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from torchgate.judge import instructions, timing
from torchgate.judge.check import failure, other_device
from torchgate.judge.merge import Run
from torchgate.judge.summary import (
    build_of,
    slowest,
    stored_instructions,
    stored_timing,
    summarise_ranks,
)
from torchgate.model.baseline import Acceptance, Baseline, Key, StoredInstructions, StoredTiming
from torchgate.model.metrics import METRICS
from torchgate.model.policy import Policy, Settings
from torchgate.model.report import Finding
from torchgate.model.snapshot import Result

Entry = TypeVar("Entry", StoredTiming, StoredInstructions)


@dataclass(frozen=True)
class Plan:
    write: tuple[Baseline, ...]
    orphans: tuple[Key, ...]
    left_out: tuple[Finding, ...]


def plan(run: Run, baselines: Mapping[Key, Baseline], policy: Policy, timings: bool) -> Plan:
    """With `timings`, stored times are rewritten even where no change is confirmed."""
    left_out = [*run.problems, *map(failure, run.broken)]
    if any(not problem.workload for problem in run.problems):
        return Plan((), (), tuple(left_out))
    doubtful = {(problem.target, problem.workload) for problem in run.problems}
    write = []
    for key, ranks in run.results.items():
        old = baselines.get(key)
        failed = [failure(result) for result in ranks if result.error]
        if problem := failed[0] if failed else other_device(ranks[0], old):
            left_out.append(problem)
        elif key not in doubtful:
            write.append(_updated(ranks, old, policy.settings(key[1]), timings))
    return Plan(tuple(write), tuple(run.orphans(baselines)), tuple(left_out))


def _updated(
    ranks: Sequence[Result], old: Baseline | None, settings: Settings, timings: bool
) -> Baseline:
    result = slowest(ranks)
    new = summarise_ranks(ranks)
    if old:
        new = replace(
            new,
            note=old.note,
            timing=old.timing,
            instructions=old.instructions,
            accepted=old.accepted,
        )
        if result.unavailable:
            new = _keep_unmeasured(old, new)
    return _with_instructions(
        _with_timing(new, result, settings, timings), result, settings, timings
    )


def _keep_unmeasured(old: Baseline, new: Baseline) -> Baseline:
    """A probe that did not run must not take its figures out of the gate."""
    counters = {n: v for n, v in old.counters.items() if n in METRICS and old.steps == new.steps}
    cost = {n: v for n, v in old.cost.items() if n.partition(".")[0] not in new.cost}
    return replace(
        new,
        counters=counters | new.counters,
        cost=cost | new.cost,
        graphs=new.graphs or old.graphs,
        sites=new.sites or old.sites,
    )


def _with_timing(baseline: Baseline, result: Result, settings: Settings, always: bool) -> Baseline:
    gated = timing.severity(result, settings) == "fail"
    paired = timing.paired(result, baseline, settings)
    stored = timing.stored(result, baseline, settings)
    confirmed = gated and stored is not None and stored.state in ("slower", "faster")
    if gated and paired and paired.state == "slower":
        baseline = _accept(baseline, result, "timing", paired.comparison.ratio)
        confirmed = True
    if result.timing and (always or confirmed or stored is None):
        entry = stored_timing(result.timing, build_of(result))
        baseline = replace(baseline, timing=_put(baseline.timing, entry))
    return baseline


def _with_instructions(
    baseline: Baseline, result: Result, settings: Settings, always: bool
) -> Baseline:
    if result.instructions is None:
        return baseline
    paired = instructions.paired(result, baseline, settings)
    confirmed = instructions.stored(result, baseline, settings) is not None
    if paired and paired.status == "regression" and paired.baseline and paired.current:
        baseline = _accept(baseline, result, "instructions", paired.current / paired.baseline)
    if always or confirmed or not instructions.stored_entry(result, baseline):
        entry = stored_instructions(result.instructions, build_of(result))
        baseline = replace(baseline, instructions=_put(baseline.instructions, entry))
    return baseline


def _accept(baseline: Baseline, result: Result, metric: str, ratio: float) -> Baseline:
    assert result.base
    acceptance = Acceptance(metric, math.ceil(round(ratio * 100, 6)) / 100, result.base.label)
    others = [each for each in baseline.accepted if each.metric != metric]
    return replace(baseline, accepted=tuple(sorted([*others, acceptance], key=lambda a: a.metric)))


def _put(entries: tuple[Entry, ...], entry: Entry) -> tuple[Entry, ...]:
    by_build = {each.build: each for each in entries if not each.build.covers(entry.build)}
    by_build[entry.build] = entry
    return tuple(by_build[build] for build in sorted(by_build))

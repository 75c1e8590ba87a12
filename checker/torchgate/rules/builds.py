"""What times and instruction counts share: an entry for each build, and accepted ratios."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from torchgate.model.baseline import Acceptance, Baseline, StoredInstructions, StoredTiming
from torchgate.model.report import Finding
from torchgate.model.snapshot import Result
from torchgate.model.summary import build_of

Entry = TypeVar("Entry", StoredTiming, StoredInstructions)


def entry_for(result: Result, entries: Iterable[Entry]) -> Entry | None:
    return next((entry for entry in entries if entry.build.covers(build_of(result))), None)


def with_entry(entries: tuple[Entry, ...], entry: Entry) -> tuple[Entry, ...]:
    by_build = {each.build: each for each in entries if not each.build.covers(entry.build)}
    by_build[entry.build] = entry
    return tuple(by_build[build] for build in sorted(by_build))


def fresh_acceptances(result: Result, baseline: Baseline | None) -> dict[str, float]:
    """An acceptance covers the change that added it, so it lapses once the base has it."""
    if baseline is None or result.base is None:
        return {}
    fresh = (each for each in baseline.accepted if each not in result.base.accepted)
    return {each.metric: each.ratio for each in sorted(fresh, key=lambda each: each.ratio)}


def accepted_ratio(result: Result, baseline: Baseline | None, metric: str) -> float:
    return fresh_acceptances(result, baseline).get(metric, 1.0)


def accept(baseline: Baseline, result: Result, metric: str, ratio: float = 1.0) -> Baseline:
    assert result.base
    acceptance = Acceptance(metric, math.ceil(round(ratio * 100, 6)) / 100, result.base.label)
    others = [each for each in baseline.accepted if each.metric != metric]
    return replace(baseline, accepted=tuple(sorted([*others, acceptance], key=lambda a: a.metric)))


def choose_findings(
    paired: Finding | None, stored: Finding | None, from_base: bool
) -> list[Finding]:
    """The comparison with the base comes first. `from_base` excuses what only `stored` shows."""
    found = [paired] if paired else []
    if stored is None or stored.status != "regression":
        return found
    if paired and (paired.status == "regression" or paired.excuse):
        return found
    return [
        *found,
        replace(stored, status="note", excuse="base", advice="") if from_base else stored,
    ]


def not_comparable(result: Result, rule: str) -> Finding:
    build = build_of(result)
    software = [f"{n} {v}" for n, v in (("Python", build.python), ("torch", build.torch)) if v]
    return Finding(
        result.name,
        result.target,
        rule,
        "note",
        f"{rule} not comparable: nothing is stored for {', '.join([build.machine, *software])}",
        rule,
        advice="Compare with the base by --against, or update on this machine.",
    )

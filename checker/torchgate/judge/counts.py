"""Judges one result's counts and costs against its baseline, its base and the policy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchgate.judge.changes import Change, compare, renamed
from torchgate.judge.diagnose import diagnose
from torchgate.judge.locate import Locator
from torchgate.judge.summary import raw_counters, summarise
from torchgate.model.baseline import Baseline
from torchgate.model.metrics import ADVICE, Metric
from torchgate.model.names import spellings
from torchgate.model.policy import Policy
from torchgate.model.report import Finding
from torchgate.model.snapshot import Result


def judge_counts(
    result: Result, baseline: Baseline, base: Result | None, policy: Policy
) -> Iterator[Finding]:
    """Given a `base`, what it already had is only a note."""
    settings, renames = policy.settings(result.name), policy.renames
    current = summarise(result)
    changes = compare(baseline, current, settings, renames)
    locator = Locator(result, baseline)
    if base:
        before = summarise(base)
        had = _worse(compare(baseline, before, settings, renames))
        inherited = had - _worse(compare(before, current, settings, renames))
        old = [change for change in changes if change.worse and change.metric.id in inherited]
        yield from diagnose(old, locator, excuse="base")
        changes = [change for change in changes if change not in old]
        if _worse(changes) & had:
            # Lines that the base added are not this change's.
            locator = Locator(result, before)
    yield from diagnose(changes, locator)
    if pairs := renamed(baseline, current, renames):
        names = ", ".join(f"{was} is now {now}" for was, now in pairs)
        yield Finding(result.name, result.target, "rename", "note", f"renamed counters: {names}")


def judge_expectations(result: Result, base: Result | None, policy: Policy) -> Iterator[Finding]:
    settings = policy.settings(result.name)
    severity = settings.severity("expectation") or "fail"
    # An eager device has no op counters: a pattern with a namespace says nothing about it.
    has_op_counters = result.target.startswith("xla-")
    for expectation in settings.expect if severity != "ignore" else ():
        if "::" in expectation.pattern and not has_op_counters:
            continue
        on_base = expectation.breaches(raw_counters(base), policy.renames) if base else []
        for breach in expectation.breaches(raw_counters(result), policy.renames):
            had = any(b.counter == breach.counter and b.value >= breach.value for b in on_base)
            excuse = "base" if had else "policy" if severity == "note" else ""
            figures = tuple(spellings(breach.counter, policy.renames))
            change = Change(
                Metric(breach.counter, "expectation", ""), 0, breach.value, True, figures
            )
            places = Locator(result, Baseline(result.name, result.target)).locations(change)
            finding = Finding(
                result.name,
                result.target,
                "expectation",
                "regression",
                breach.message,
                breach.counter,
                expectation.at_most,
                breach.value,
                ADVICE["expectation"],
                places,
            )
            yield replace(finding, status="note", excuse=excuse) if excuse else finding


def _worse(changes: list[Change]) -> set[str]:
    return {
        change.metric.id
        for change in changes
        if change.worse and change.metric.severity != "ignore"
    }

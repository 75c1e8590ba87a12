"""Weighs paired against stored evidence, for time and for instructions."""

from __future__ import annotations

from dataclasses import replace

from torchgate.judge import instructions, timing
from torchgate.judge.summary import build_of
from torchgate.model.baseline import Baseline
from torchgate.model.policy import Policy
from torchgate.model.report import Finding
from torchgate.model.snapshot import Result


def judge_speed(
    result: Result, baseline: Baseline | None, policy: Policy, trusted: bool
) -> list[Finding]:
    settings = policy.settings(result.name)
    findings: list[Finding] = []
    if timing.severity(result, settings) != "ignore":
        outcomes = (judge(result, baseline, settings) for judge in (timing.paired, timing.stored))
        paired, stored = (
            timing.finding(result, each, settings) if each else None for each in outcomes
        )
        if result.base and result.base.pairs:
            findings += _prefer_paired(paired, stored, trusted)
        elif stored:
            findings.append(stored)
        elif result.timing and baseline and not timing.stored_entry(result, baseline):
            findings.append(_not_comparable(result, "timing"))
    if result.instructions and settings.severity("instructions") != "ignore":
        stored = instructions.stored(result, baseline, settings)
        if instructions.on_base(result):
            findings += _prefer_paired(
                instructions.paired(result, baseline, settings), stored, trusted
            )
        elif stored:
            findings.append(stored)
        elif baseline and not instructions.stored_entry(result, baseline):
            findings.append(_not_comparable(result, "instructions"))
    return findings


def _prefer_paired(paired: Finding | None, stored: Finding | None, trusted: bool) -> list[Finding]:
    """A slowdown that only the stored figure shows is the base's, if that is `trusted`."""
    found = [paired] if paired else []
    if stored is None or stored.status != "regression":
        return found
    if paired and (paired.status == "regression" or paired.excuse):
        return found
    if not trusted:
        return [*found, stored]
    unclear = paired and paired.status == "inconclusive" and paired.timing and stored.timing
    if unclear and paired.timing.ratio**2 > stored.timing.ratio:  # type: ignore[union-attr]
        # The pairs lean the same way, so they do not show that the base had it.
        return [*found, stored]
    return [*found, replace(stored, status="note", excuse="base", advice="")]


def _not_comparable(result: Result, rule: str) -> Finding:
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

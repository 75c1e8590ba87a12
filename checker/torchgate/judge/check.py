"""Judges a whole run."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from torchgate.judge import timing
from torchgate.judge.counts import judge_counts, judge_expectations
from torchgate.judge.merge import Run
from torchgate.judge.speed import judge_speed
from torchgate.judge.summary import for_rank, slowest
from torchgate.model.baseline import Baseline, Key
from torchgate.model.names import matches_glob
from torchgate.model.policy import Policy
from torchgate.model.report import REPORT_VERSION, STATUSES, Finding, Report, Row, verdict_of
from torchgate.model.snapshot import Failure, Result

UPDATE = "torchgate update"


def check(
    run: Run,
    baselines: Mapping[Key, Baseline],
    policy: Policy,
    update: str = UPDATE,
    extra: Sequence[Finding] = (),
) -> Report:
    """`update` is the command that would accept this run."""
    findings = [*_package_notes(run, baselines), *extra, *run.problems]
    findings += map(failure, run.broken)
    rows = []
    for key, ranks in run.results.items():
        findings += _workload(ranks, baselines.get(key), policy)
        rows.append(_row(slowest(ranks), baselines.get(key), policy))
    findings += [
        Finding(
            name,
            target,
            "baseline",
            "missing",
            "has a baseline but no workload",
            advice="Restore the workload, or remove its baseline.",
        )
        for target, name in run.orphans(baselines)
    ]
    findings += _not_measured(run, policy)
    findings.sort(key=_order)
    final = tuple(with_command(finding, update) for finding in findings)
    return Report(REPORT_VERSION, verdict_of(final), final, tuple(rows), run.commit)


def with_command(finding: Finding, update: str) -> Finding:
    acceptable = finding.status in ("regression", "new", "missing", "improvement")
    # Only the policy can change an expectation.
    if not acceptable or finding.rule == "expectation":
        return replace(finding, accept="")
    prune = " --prune" if finding.status == "missing" else ""
    return replace(finding, accept=f"{update}{prune} -k {shlex.quote(finding.workload)}")


def failure(result: Result) -> Finding:
    error = result.error or Failure("has no target")
    return Finding(
        result.name,
        result.target,
        "workload",
        "error",
        error.message,
        advice=error.advice,
        locations=error.locations,
        details=_last_frames(error.detail),
    )


def _last_frames(traceback: str) -> tuple[str, ...]:
    lines = traceback.splitlines()[-12:]
    while lines[1:] and lines[0].startswith("    "):
        del lines[0]
    return tuple(lines)


def other_device(result: Result, baseline: Baseline | None) -> Finding | None:
    now = result.environment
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
    if base is None or base.result is None or not base.commit:
        return False
    return not any(package_changes(side, baseline) for side in (result, base.result))


def _order(finding: Finding) -> tuple[int, bool]:
    """Within a workload, a count with a line to fix says more than a time."""
    rank = -1 if finding.rule == "packages" else STATUSES.index(finding.status)
    return rank, finding.rule in ("timing", "instructions")


def _package_notes(run: Run, baselines: Mapping[Key, Baseline]) -> Iterator[Finding]:
    changes = {
        change
        for key, ranks in run.results.items()
        for change in package_changes(ranks[0], baselines.get(key))
    }
    if changes:
        message = f"package versions differ from the baselines': {', '.join(sorted(changes))}"
        paired = any(ranks[0].base for ranks in run.results.values())
        advice = "The base ran with the new versions too, so it excuses nothing." if paired else ""
        yield Finding("", "", "packages", "note", message, advice=advice)


def _not_measured(run: Run, policy: Policy) -> Iterator[Finding]:
    measured = {target for target, _ in run.results}
    for required in policy.required_targets if run.needs_targets else ():
        if not any(matches_glob(target, required) for target in measured):
            yield Finding(
                "",
                required,
                "target",
                "error",
                "is required, but was not measured",
                advice="Give the snapshot of the job that measures it.",
            )
    yield from nothing_measured(run)


def nothing_measured(run: Run) -> Iterator[Finding]:
    empty_shard = run.partial and any(each.declared for each in run.selections)
    if not (run.results or run.broken or empty_shard):
        yield Finding(
            "",
            "",
            "workload",
            "error",
            "nothing was measured",
            advice="`torchgate list` shows the workloads. Check the paths and -k.",
        )


def _workload(ranks: Sequence[Result], baseline: Baseline | None, policy: Policy) -> list[Finding]:
    result = slowest(ranks)
    if failed := [each for each in ranks if each.error]:
        return [failure(failed[0])]
    if mismatch := other_device(result, baseline):
        return [mismatch]
    trusted = base_can_excuse(result, baseline)
    base = result.base.result if result.base and trusted else None
    findings = list(_notes(result))
    if baseline is None:
        findings.append(
            Finding(
                result.name,
                result.target,
                "baseline",
                "new",
                "has no baseline",
                advice="Record one and commit it.",
                locations=(result.at,) if result.at else (),
            )
        )
    else:
        findings += _over_ranks(
            ranks, lambda own: judge_counts(own, for_rank(baseline, own.rank), base, policy)
        )
    findings += _over_ranks(ranks, lambda own: judge_expectations(own, base, policy))
    return findings + judge_speed(result, baseline, policy, trusted)


def _over_ranks(
    ranks: Sequence[Result], judge: Callable[[Result], Iterator[Finding]]
) -> list[Finding]:
    if len(ranks) == 1:
        return list(judge(ranks[0]))
    groups: dict[tuple[str, str, str], list[tuple[int, Finding]]] = defaultdict(list)
    for result in ranks:
        for finding in judge(result):
            groups[finding.rule, finding.metric, finding.status].append((result.rank, finding))
    merged = []
    for group in groups.values():
        worst = max((finding for _, finding in group), key=lambda finding: finding.current or 0)
        names = ", ".join(str(rank) for rank, _ in group[:16])
        where = (
            "On every rank." if len(group) == len(ranks) else f"On rank {names} of {len(ranks)}."
        )
        merged.append(replace(worst, details=(where, *worst.details)))
    return merged


def _notes(result: Result) -> Iterator[Finding]:
    for probe, reason in result.unavailable.items():
        message = f"the {probe} probe is unavailable, so its figures are not judged: {reason}"
        yield Finding(result.name, result.target, "probe", "note", message, probe)
    if result.base and result.base.problem:
        message = f"judged against the stored baseline, since the base {result.base.problem}"
        yield Finding(result.name, result.target, "base", "note", message)


def _row(result: Result, baseline: Baseline | None, policy: Policy) -> Row:
    settings = policy.settings(result.name)
    outcome = timing.paired(result, baseline, settings) or timing.stored(result, baseline, settings)
    return Row(result.name, result.target, outcome.comparison if outcome else None)

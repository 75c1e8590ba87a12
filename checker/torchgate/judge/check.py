"""Judges a whole run."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from torchgate.judge import typos, workload
from torchgate.judge.merge import Run
from torchgate.model.baseline import Baseline, Key
from torchgate.model.names import matches_glob
from torchgate.model.policy import Policy
from torchgate.model.report import REPORT_VERSION, Finding, Report, verdict_of
from torchgate.rules import RULES, library_advice
from torchgate.rules.not_run import NotRun

UPDATE = "torchgate update"


def check(
    run: Run,
    baselines: Mapping[Key, Baseline],
    policy: Policy,
    update: str = UPDATE,
    extra: Sequence[Finding] = (),
) -> Report:
    """`update` is the command that would accept this run."""
    findings = [*extra, *run.problems, *map(workload.failure, run.broken)]
    rows = []
    for key, ranks in run.results.items():
        own, row = workload.judge(ranks, baselines.get(key), policy)
        findings += own
        rows.append(row)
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
    findings += NotRun().of_change(run.edited, policy.project)
    findings += typos.unmatched(run, baselines, policy)
    findings = workload.worst_first(findings)
    # Another version of a package may explain all the rest, so it is said first.
    findings[:0] = _package_notes(run, baselines)
    final = tuple(with_command(library_advice.fitted(finding), update) for finding in findings)
    report = Report(REPORT_VERSION, verdict_of(final), final, tuple(rows), run.commit)
    return replace(report, edited_lines=len(run.edited), edited_lines_run=sum(run.edited.values()))


def with_command(finding: Finding, update: str) -> Finding:
    acceptable = finding.status in ("regression", "new", "missing", "improvement")
    if not acceptable or (finding.rule in RULES and not RULES[finding.rule].acceptable):
        return replace(finding, accept="")
    prune = " --prune" if finding.status == "missing" else ""
    return replace(finding, accept=f"{update}{prune} -k {shlex.quote(finding.workload)}")


def _package_notes(run: Run, baselines: Mapping[Key, Baseline]) -> Iterator[Finding]:
    changes = {
        change
        for key, ranks in run.results.items()
        for change in workload.package_changes(ranks[0], baselines.get(key))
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

"""Finds the commit that introduced a regression, by `git bisect` in a scratch worktree."""

from __future__ import annotations

import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from torchgate.judge import check, merge
from torchgate.measure import suite
from torchgate.measure.base import base_suite
from torchgate.measure.base.building import trial_launcher
from torchgate.measure.options import Options
from torchgate.measure.repo import git
from torchgate.measure.repo.edited_lines import Sources
from torchgate.measure.repo.git import GitError, Repository
from torchgate.measure.run import open_launcher
from torchgate.measure.scheduler import Scheduler
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.progress import Progress
from torchgate.model.errors import InputError, TorchgateError
from torchgate.model.policy import Policy
from torchgate.model.report import Finding
from torchgate.model.snapshot import SNAPSHOT_VERSION, Snapshot
from torchgate.model.summary import summarise


@dataclass(frozen=True)
class Culprit:
    """More than one commit means that those before the last could not be run."""

    commits: tuple[str, ...]
    findings: tuple[Finding, ...]


def bisect(good: str, bad: str, options: Options, policy: Policy, progress: Progress) -> Culprit:
    repository = Repository.require(options.root)
    good, bad = repository.resolve(good), repository.resolve(bad)
    if good == bad or good != git.text(options.root, "merge-base", good, bad):
        raise InputError("GOOD must be an ancestor of BAD")
    with open_launcher(options) as (home, scratch), ExitStack() as cleanup:
        old, new = (
            cleanup.enter_context(repository.worktree(commit, Path(scratch, name)))
            for name, commit in (("good", good), ("candidate", bad))
        )
        launcher = cleanup.enter_context(trial_launcher(home, old, repository, options, progress))
        trial = _Trial(
            home,
            repository,
            new,
            base_suite.BaseSuite(launcher, options, good),
            scratch,
            policy,
            progress,
        )
        found = trial.judge(options)
        if isinstance(found, str):
            raise TorchgateError(f"BAD cannot be compared with GOOD: {found}")
        if not found:
            raise TorchgateError("BAD shows no regression from GOOD")
        # Follow the first finding alone, since another may have come with another commit.
        timed = found[0].rule == "timing"
        return _search(trial, good, bad, found, replace(options, timing=timed))


@dataclass
class _Trial:
    home: Launcher
    repository: Repository
    tree: Repository
    good: base_suite.BaseSuite
    scratch: str
    policy: Policy
    progress: Progress

    def judge(self, options: Options) -> list[Finding] | str:
        """The checked-out commit's regressions from GOOD, or why it has to be skipped."""
        options = replace(options, root=self.tree.root)
        with ExitStack() as cleanup:
            try:
                launcher = cleanup.enter_context(
                    trial_launcher(self.home, self.tree, self.repository, options, self.progress)
                )
                found = suite.discover(launcher, options, Progress())
            except InputError as error:
                return str(error)
            scheduler = Scheduler(launcher, options, self.scratch, {}, self.policy, base=self.good)
            scheduler.run({key: found.workloads[key] for key in found.selected(options, ())})
        edits = self.tree.python_edits(self.tree.lookup("HEAD^") or "HEAD")
        results = tuple(map(Sources(self.tree.root, edits).marked, scheduler.results.values()))
        baselines = {}
        for result in results or found.broken:
            if result.error:
                return f"{result.name} {result.error.message}"
            if not result.base or not result.base.result:
                return f"GOOD {result.base.problem if result.base else ''}"
            baselines[result.key] = summarise(result.base.result)
        if not results:
            return "no workload matches"
        report = check.check(
            merge.merge([Snapshot(SNAPSHOT_VERSION, results)]), baselines, self.policy
        )
        worse = [replace(f, accept="") for f in report.findings if f.status == "regression"]
        unclear = any(finding.status == "inconclusive" for finding in report.findings)
        return "its timing is inconclusive" if unclear and not worse else worse


def _search(trial: _Trial, good: str, bad: str, found: list[Finding], options: Options) -> Culprit:
    folder, workload = trial.tree.top, found[0].workload
    wanted = {found[0].metric}
    findings = {bad: found}
    answer = git.text(folder, "bisect", "start", bad, good)
    while not (first := re.search(r"^(\w+) is the first .?bad.? commit", answer, re.MULTILINE)):
        commit = trial.tree.resolve("HEAD")
        outcome = trial.judge(replace(options, keywords=(workload,)))
        verdict, reason = "skip", f" ({outcome})"
        if not isinstance(outcome, str):
            findings[commit] = outcome
            metrics = {each.metric for f in outcome for each in (f, *f.effects)}  # type: ignore[attr-defined]
            verdict, reason = "bad" if wanted & metrics else "good", ""
        trial.progress.say(f"{commit[:12]} {verdict}{reason}")
        try:
            git.run(folder, "reset", "--hard", "--quiet")
            answer = git.text(folder, "bisect", verdict)
        except GitError as error:
            candidates = re.findall(r"^[0-9a-f]{40,64}$", str(error), re.MULTILINE)
            if not candidates:
                raise
            known = next((findings[each] for each in candidates if each in findings), found)
            return Culprit(tuple(candidates), tuple(known))
    return Culprit((first[1],), tuple(findings[first[1]]))

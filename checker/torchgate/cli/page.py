"""Gathers what the HTML page shows beyond the report: raw figures, history and source."""

from __future__ import annotations

import linecache
from collections.abc import Mapping, Sequence

from torchgate.cli.project import Project
from torchgate.judge.merge import Run
from torchgate.measure.repo import history
from torchgate.measure.repo.git import Repository
from torchgate.model.baseline import Baseline, Key
from torchgate.model.profile import Profile
from torchgate.model.report import Finding, Report
from torchgate.model.summary import slowest, summarise
from torchgate.report import html

MAX_EXHIBITS = 30
CONTEXT = 2


def render(report: Report, run: Run, baselines: Mapping[Key, Baseline], project: Project) -> str:
    repository = Repository.find(project.root)
    notable = [(each.target, each.workload) for each in report.findings if each.status != "note"]
    keys = [key for key in dict.fromkeys([*notable, *run.results]) if key in run.results]
    exhibits = [
        html.Exhibit(
            result,
            history.versions(repository, project.store.path(key)) if repository else [],
            summarise(result.base.result)
            if result.base and result.base.result
            else baselines.get(key),
        )
        for key in keys[:MAX_EXHIBITS]
        if not (result := slowest(run.results[key])).error
    ]
    return html.render(report, exhibits, _excerpts(report.findings, project))


def render_profile(found: Profile, run: Run, project: Project) -> str:
    measured = {key: summarise(slowest(ranks)) for key, ranks in run.results.items()}
    return html.render_profile(found, measured, _excerpts(found.findings, project))


def _excerpts(findings: Sequence[Finding], project: Project) -> html.Excerpts:
    """Only from Python files in the project that still have the line that was measured."""
    excerpts = {}
    for at in (at for finding in findings for at in finding.locations if at.source):
        path = (project.root / at.file).resolve()
        if path.is_relative_to(project.root) and path.suffix == ".py":
            lines = linecache.getlines(str(path))
            if 0 < at.line <= len(lines) and lines[at.line - 1].strip().startswith(at.source):
                numbers = range(max(1, at.line - CONTEXT), min(len(lines), at.line + CONTEXT) + 1)
                excerpts[at.file, at.line] = [(n, lines[n - 1].rstrip()[:300]) for n in numbers]
    return excerpts

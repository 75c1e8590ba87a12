"""`torchgate update`"""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from torchgate.cli import flags
from torchgate.cli.console import emit, say
from torchgate.cli.project import Project, refuse_measuring_options
from torchgate.formats import baseline as baseline_format
from torchgate.formats.store import Conflicts, Store, refuse_collisions
from torchgate.judge import check, differences, update
from torchgate.measure.repo.git import Repository
from torchgate.model.baseline import Baseline, Key
from torchgate.model.errors import InputError
from torchgate.model.report import REPORT_VERSION, Report
from torchgate.model.snapshot import Snapshot
from torchgate.report import outline, text


@click.command("update")
@click.argument("inputs", nargs=-1, type=click.Path(path_type=Path), metavar="[SNAPSHOT]...")
@click.option("--dry-run", is_flag=True, help="Say what would change, and write nothing.")
@click.option("--prune", is_flag=True, help="Remove baselines whose workload is gone.")
@click.option(
    "--timings", is_flag=True, help="Rewrite stored timings even where they have not changed."
)
@click.option("--from-run", type=int, metavar="ID", help="Use the snapshots of this workflow run.")
@click.option("--from-pr", type=int, metavar="N", help="Use the snapshots of this PR's latest run.")
@click.option(
    "--id", default="default", metavar="ID", help="The Action's id, with --from-run or --from-pr."
)
@click.option(
    "--repo", default="", metavar="OWNER/NAME", help="The repository, if no git remote names it."
)
@flags.paths
@flags.measuring
@flags.project
def command(dry_run: bool, prune: bool, timings: bool, **given: Any) -> None:
    """Accept what was measured as the new baselines, measuring first if no snapshot is given.

    \b
    Examples:
      torchgate update
      torchgate update -k train_step --against main
      torchgate update tpu.json --dry-run
      torchgate update --from-pr 123
    """
    project = Project.open(given["baselines"], given["policy"])
    remote = given["from_run"] is not None or given["from_pr"] is not None
    snapshots = _download(project, given) if remote else project.snapshots(given, to_store=True)
    conflicted: Conflicts = {}
    run, baselines = project.join(snapshots, given["keywords"], "", not given["shard"], conflicted)
    plan = update.plan(run, baselines, project.policy, timings)
    left_out = [*plan.left_out, *([] if prune and plan.orphans else check.nothing_measured(run))]
    lines: list[str] = []
    try:
        for line in apply(plan, baselines, project.store, prune, dry_run, conflicted):
            lines.append(line)  # One by one, so that a failure still shows what was written.
        if not (lines or left_out):
            lines.append("the baselines are up to date")
    finally:
        lines += (line for each in left_out for line in text.alone(each, "✗ left out:"))
        lines += _warnings(plan)
        settled = {*(each.key for each in plan.write), *(plan.orphans if prune else ())}
        lines += (f"! {error}" for key, error in conflicted.items() if key not in settled)
        emit("".join(f"{text.inert(line)}\n" for line in lines))
    raise click.exceptions.Exit(0 if plan.complete and not left_out else 3)


def _warnings(plan: update.Plan) -> Iterator[str]:
    for section in outline.sections(Report(REPORT_VERSION, "pass", plan.warnings)):
        for entry in section.entries:
            yield from text.lines(entry, "✗" if section.key == "error" else "!")


def apply(
    plan: update.Plan,
    baselines: Mapping[Key, Baseline],
    store: Store,
    prune: bool,
    dry_run: bool,
    conflicted: Collection[Key] = (),
) -> Iterator[str]:
    """Carry out a plan, and say what changes."""
    removed = plan.orphans if prune else ()
    refuse_collisions(sorted({*baselines, *(each.key for each in plan.write)} - set(removed)))
    # A name that changed in case only is the same file on some disks, so its old one goes first.
    written = {str(store.path(each.key)).lower() for each in plan.write}
    in_the_way = [key for key in plan.orphans if str(store.path(key)).lower() in written]
    yield from _prune(in_the_way, store, prune, dry_run)
    for new in plan.write:
        old = baselines.get(new.key)
        judged = update.as_judged(new, old, plan.drifted.get(new.key, ())) if old else new
        same = old and baseline_format.encode(old) == baseline_format.encode(judged)
        if same and new.key not in conflicted:
            continue
        if not dry_run:
            store.write(new)
        verb = "regenerate" if new.key in conflicted else "change" if old else "create"
        yield f"{f'would {verb}' if dry_run else f'{verb}d'} {store.path(new.key)}"
        yield from (f"    {line}" for line in (differences.describe(old, new) if old else ()))
        if slow := plan.slow_patterns.get(new.key):
            command = f"torchgate profile -k {shlex.quote(new.workload)}"
            yield f"! this accepts that {new.workload} is slow: {slow}. `{command}` has the lines."
    yield from _prune([key for key in plan.orphans if key not in in_the_way], store, prune, dry_run)


def _prune(orphans: list[Key], store: Store, prune: bool, dry_run: bool) -> Iterator[str]:
    for key in orphans:
        if prune and not dry_run:
            store.remove(key)
        verb = "would remove" if dry_run else "removed"
        yield (
            f"{verb} {store.path(key)}"
            if prune
            else f"{store.path(key)} has no workload; --prune removes it"
        )


def _download(project: Project, given: Mapping[str, Any]) -> list[Snapshot]:
    from torchgate.github import account, artifacts

    if given["inputs"] or None not in (given["from_run"], given["from_pr"]):
        raise InputError("give only one of SNAPSHOT, --from-run and --from-pr")
    refuse_measuring_options(given)
    source = artifacts.Artifacts(*account.connect(os.environ, project.root, given["repo"]))
    run = given["from_run"] or source.latest_run(given["from_pr"], given["id"])
    snapshots = source.snapshots(run, given["id"])
    measured = source.head_of_run(run)
    say(f"using the snapshots of run {run}, for commit {measured[:12]}")
    repository = Repository.find(project.root)
    if repository and repository.lookup("HEAD") != measured:
        say("warning: another commit is checked out here")
    return snapshots

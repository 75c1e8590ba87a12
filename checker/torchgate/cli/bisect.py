"""`torchgate bisect`"""

from __future__ import annotations

from typing import Any

import click

from torchgate.cli import flags
from torchgate.cli.console import emit, say
from torchgate.cli.project import Project
from torchgate.measure.bisect import bisect
from torchgate.measure.repo import git
from torchgate.measure.workers.progress import Progress
from torchgate.model.errors import InputError
from torchgate.report import text


@click.command("bisect")
@click.argument("good")
@click.argument("bad")
@flags.paths
@flags.selection
@flags.budget
@flags.base_setup
@click.option("--timing/--no-timing", default=True, help="Time the steps.")
@flags.project
def command(**given: Any) -> None:
    """Find the commit between GOOD and BAD that introduced a regression.

    Each commit is compared with GOOD in a scratch worktree. Commits that do not run are skipped.

    \b
    Example:
      torchgate bisect v1.2 main -k train_step
    """
    if not given["keywords"]:
        raise InputError("name the workload with -k")
    project = Project.open(given["baselines"], given["policy"])
    culprit = bisect(
        given["good"],
        given["bad"],
        flags.options(given, project.policy),
        project.policy,
        Progress(say),
    )
    certain = len(culprit.commits) == 1
    lines = [
        "first bad commit:" if certain else "skipped commits hide the first bad one. It is one of:"
    ]
    lines += [
        git.text(project.root, "log", "-1", "--format=%H %s", each) for each in culprit.commits
    ]
    for finding in culprit.findings:
        lines += ["", *text.alone(finding, "✗")]
    emit("".join(f"{text.inert(line)}\n" for line in lines))
    raise click.exceptions.Exit(0 if certain else 3)

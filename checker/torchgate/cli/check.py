"""`torchgate check`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchgate.cli import flags
from torchgate.cli.console import emit
from torchgate.cli.project import Project
from torchgate.formats import files, results
from torchgate.measure.git import Repository
from torchgate.model.report import EXIT_CODES
from torchgate.report import junit, markdown, text

_RENDERERS = {
    "text": text.render,
    "json": results.encode_report,
    "markdown": markdown.render,
    "junit": junit.render,
}


@click.command("check")
@click.argument("inputs", nargs=-1, type=click.Path(path_type=Path), metavar="[SNAPSHOT]...")
@click.option(
    "--format", type=click.Choice([*_RENDERERS, "html"]), default="text", show_default=True
)
@click.option("-o", "--output", type=flags.FILE, help="Write the report to this file.")
@click.option(
    "--commit", metavar="SHA", default="", help="Require the snapshots to be of this commit."
)
@flags.paths
@flags.measuring
@flags.project
def command(format: str, output: Path | None, commit: str, **given: Any) -> None:
    """Judge snapshots against the baselines, measuring first if none is given.

    \b
    Examples:
      torchgate check
      torchgate check --against main... -k train_step
      torchgate check cpu.json tpu.json --format html -o report.html
    """
    project = Project.open(given["baselines"], given["policy"])
    if output:
        files.check_writable(output)
    base = Repository.require(project.root).resolve(given["base"]) if given["base"] else ""
    snapshots = project.snapshots(given, to_store=False)
    run, baselines = project.join(snapshots, given["keywords"], commit, whole=not given["shard"])
    base = base or next((each.base_commit for each in snapshots if each.base_commit), "")
    report = project.judge(run, baselines, flags.update_command(given), base)
    if format == "html":
        from torchgate.cli import page

        emit(page.render(report, run, project), output)
    else:
        emit(_RENDERERS[format](report), output)
    raise click.exceptions.Exit(EXIT_CODES[report.verdict])

"""`torchgate check`"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from torchgate.cli import flags
from torchgate.cli.console import emit
from torchgate.cli.project import Project, holds_code
from torchgate.formats import files, results
from torchgate.measure.repo.git import Repository
from torchgate.model.errors import InputError, TorchgateError
from torchgate.model.report import EXIT_CODES, REPORT_VERSION, Finding, Report, Verdict
from torchgate.report import junit, markdown, text

_RENDERERS: dict[str, Callable[[Report], str]] = {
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
@click.option("--watch", is_flag=True, help="Stay, and give a verdict after each edit.")
@flags.paths
@flags.measuring
@flags.project
def command(format: str, output: Path | None, commit: str, watch: bool, **given: Any) -> None:
    """Judge snapshots against the baselines, measuring first if none is given.

    \b
    Examples:
      torchgate check
      torchgate check --watch --no-timing
      torchgate check --against main... -k train_step
      torchgate check cpu.json tpu.json --format html -o report.html
    """
    if output:
        files.check_writable(output)
    if not watch:
        raise click.exceptions.Exit(EXIT_CODES[_check(given, format, output, commit)])
    if not all(map(holds_code, given["inputs"])):
        raise InputError("--watch measures workloads, and takes no snapshot")
    from torchgate.cli.watch import forever

    forever(
        given,
        output,
        lambda cache: _check({**given, "cache": cache}, format, output, commit),
        partial(_failed, format, output),
    )


def _check(given: Mapping[str, Any], format: str, output: Path | None, commit: str) -> Verdict:
    project = Project.open(given["baselines"], given["policy"])
    base = Repository.require(project.root).resolve(given["base"]) if given["base"] else ""
    snapshots = project.snapshots(given, to_store=False)
    run, baselines = project.join(snapshots, given["keywords"], commit, whole=not given["shard"])
    base = base or next((each.base_commit for each in snapshots if each.base_commit), "")
    report = project.judge(run, baselines, flags.update_command(given), base)
    if format == "html":
        from torchgate.cli import page

        emit(page.render(report, run, baselines, project), output)
    elif format == "json" and "cache" in given:
        emit(results.encode_report(report, indent=None), output)
    else:
        emit(_RENDERERS[format](report), output)
    return report.verdict


def _failed(format: str, output: Path | None, error: TorchgateError) -> None:
    """A bad file would end a single check. An earlier verdict must not seem to stand."""
    report = Report(REPORT_VERSION, "error", (Finding("", "", "workload", "error", str(error)),))
    if format == "html":
        from torchgate.report import html

        emit(html.render(report, (), {}), output)
    else:
        emit(
            results.encode_report(report, None) if format == "json" else _RENDERERS[format](report),
            output,
        )

"""`torchgate run`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchgate.cli import flags
from torchgate.cli.console import emit, say
from torchgate.cli.project import Project
from torchgate.formats import files, results
from torchgate.judge import check, merge, typos, workload
from torchgate.model.report import REPORT_VERSION, Report
from torchgate.model.snapshot import Snapshot
from torchgate.model.units import plural
from torchgate.report import outline, text


@click.command("run")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "-o",
    "--output",
    type=flags.FILE,
    default="snapshot.json",
    show_default=True,
    help="The snapshot to write, or - for standard output.",
)
@flags.measuring
@flags.project
def command(output: Path, **given: Any) -> None:
    """Measure workloads and write a snapshot.

    \b
    Examples:
      torchgate run -o snapshot.json
      torchgate run workloads/train.py --platform TPU -o tpu.json
      torchgate run --against main --shard 1/2 -o first.json
    """
    snapshot = measure_to(output, Project.open(given["baselines"], given["policy"]), given)
    failed = show_failures(snapshot)
    measured = sum(not result.error for result in snapshot.workloads)
    say(f"wrote {plural(measured, 'workload')} to {output}")
    raise click.exceptions.Exit(3 if failed else 0)


def show_failures(snapshot: Snapshot) -> bool:
    whole = snapshot.selection is None or snapshot.selection.shards == 1
    errors = [workload.failure(result) for result in snapshot.workloads if result.error]
    run = merge.merge([snapshot], whole=whole)
    errors += check.nothing_measured(run)
    keywords = snapshot.selection.keywords if snapshot.selection and not run.broken else ()
    notes = typos.unmatched_keywords(keywords, run.names)
    for section in outline.sections(Report(REPORT_VERSION, "error", (*errors, *notes))):
        for entry in section.entries:
            say("\n".join(text.lines(entry, section.mark)))
    return bool(errors)


def measure_to(output: Path, project: Project, given: dict[str, Any]) -> Snapshot:
    if str(output) == "-":
        snapshot = project.measure(given, to_store=True)
        emit(results.encode_snapshot(snapshot))
        return snapshot
    files.check_writable(output)
    return project.measure(
        given, True, lambda each: files.write(output, results.encode_snapshot(each))
    )

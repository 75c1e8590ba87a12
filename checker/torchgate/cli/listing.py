"""`torchgate list`"""

from __future__ import annotations

import json
from typing import Any

import click

from torchgate.cli import flags
from torchgate.cli.console import emit, say
from torchgate.cli.project import Project
from torchgate.judge.typos import unmatched_keywords
from torchgate.measure import suite
from torchgate.measure.run import open_launcher
from torchgate.measure.workers.progress import Progress
from torchgate.model.baseline import Baseline
from torchgate.model.names import select
from torchgate.model.targets import device_of
from torchgate.model.units import plural
from torchgate.report.text import inert


@click.command("list")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@flags.selection
@flags.project
def command(format: str, **given: Any) -> None:
    """Show the workloads and the state of their baselines, without measuring.

    \b
    Example:
      torchgate list -k 'train*'
    """
    project = Project.open(given["baselines"], given["policy"])
    options, baselines = flags.options(given, project.policy), project.store.read()
    with open_launcher(options) as (launcher, _):
        found = suite.discover(launcher, options, Progress(say))
    keys = {*found.workloads, *(() if options.paths else baselines)}
    names = select({name for _, name in keys}, options.keywords)
    targets = {target for target, _ in found.workloads}
    rows = []
    for target, name in sorted(keys):
        if name in names and (not options.devices or device_of(target) in options.devices):
            workload, baseline = found.workloads.get((target, name)), baselines.get((target, name))
            state = _state(baseline, workload is None and target in targets and not found.broken)
            source = (
                f"{workload.file}:{workload.line}" if workload else baseline and baseline.source
            )
            rows.append(
                {"workload": name, "target": target, "baseline": state, "source": source or ""}
            )
    emit(json.dumps(rows, indent=2) + "\n" if format == "json" else _table(rows))
    for note in () if found.broken else unmatched_keywords(options.keywords, {n for _, n in keys}):
        say(note.message)
    for result in found.broken:
        assert result.error
        say(f"✗ {result.name}: {result.error.message}. {result.error.advice}".replace("✗ : ", "✗ "))
    raise click.exceptions.Exit(3 if found.broken else 0)


def _state(baseline: Baseline | None, undeclared: bool) -> str:
    if baseline is None:
        return "no baseline"
    if undeclared and baseline.origin == "workload":
        return "no workload"
    origin = "" if baseline.origin == "workload" else f" by {baseline.origin}"
    return f"recorded{origin}, {plural(len(baseline.timing), 'timing')}"


def _table(rows: list[dict[str, str]]) -> str:
    if not rows:
        return "no workloads; `torchgate init` writes a first one\n"
    table = [[name.upper() for name in rows[0]], *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    return "".join(f"{inert(line)}\n" for line in lines)

"""`torchgate import`"""

from __future__ import annotations

import re
from pathlib import Path
from typing import get_args

import click

from torchgate.cli import flags
from torchgate.cli.console import emit, say
from torchgate.formats import importer, results
from torchgate.formats.importing.clearing import Cleared
from torchgate.formats.importing.steps import Options
from torchgate.model.errors import InputError
from torchgate.model.snapshot import SNAPSHOT_VERSION, Snapshot
from torchgate.model.targets import MAX_TARGET, TARGET_PATTERN
from torchgate.model.units import plural
from torchgate.model.workload import check_name


@click.command("import")
@click.argument("file", type=flags.FILE)
@click.option("--name", required=True, help="The workload's name.")
@click.option("--target", required=True, help="Where it ran, such as xla-tpu or cpu.")
@click.option(
    "-o",
    "--output",
    type=flags.FILE,
    default="snapshot.json",
    show_default=True,
    help="The snapshot to write, or - for standard output.",
)
@click.option(
    "--warmup", type=click.IntRange(0), help="Reports to leave out of judging.  [default: up to 2]"
)
@click.option(
    "--steps",
    type=click.IntRange(1, 10**12),
    help="Steps that the other reports cover.  [default: one each]",
)
@click.option(
    "--cleared",
    type=click.Choice(get_args(Cleared)),
    help="What the job cleared after each report.  [default: worked out]",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 100_000),
    help="How many processes printed reports.  [default: worked out]",
)
def command(
    file: Path,
    name: str,
    target: str,
    output: Path,
    warmup: int | None,
    steps: int | None,
    cleared: Cleared | None,
    workers: int | None,
) -> None:
    """Make a snapshot from torch_xla's metrics reports or from a benchmark's results.

    It reads pytest-benchmark's JSON, and what torch.utils.benchmark prints.

    \b
    Examples:
      torchgate import train.log --name train --target xla-tpu -o snapshot.json
      torchgate import metrics.txt --name train --target xla-tpu --steps 98
      torchgate import benchmark.json --name ops --target cpu -o snapshot.json
    """
    try:
        check_name(name)
    except ValueError as error:
        raise InputError(str(error)) from error
    if len(target) > MAX_TARGET or not re.fullmatch(TARGET_PATTERN, target):
        raise InputError(
            f"--target takes a name such as cpu, xla-tpu or xla-tpu.v6e-8, not {target!r}"
        )
    found, notes = importer.read(file, name, target, Options(warmup, steps, cleared, workers))
    encoded = results.encode_snapshot(Snapshot(SNAPSHOT_VERSION, tuple(found)))
    results.decode_snapshot(file, encoded.encode())  # A log can hold figures that no run gives.
    emit(encoded, output)
    first = found[0]
    what = plural(len(found), "benchmark" if first.timing else "rank")
    say(
        f"imported {what}"
        + ("" if first.timing else f" with {plural(first.steady.steps, 'steady step')}")
    )
    for note in notes:
        say(note)

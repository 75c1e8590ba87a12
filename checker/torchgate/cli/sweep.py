"""`torchgate sweep`"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import click

from torchgate.cli import combinations, flags, script
from torchgate.cli.console import emit, say
from torchgate.cli.project import Project
from torchgate.formats import chips, files, results
from torchgate.judge import sweep as judge
from torchgate.measure import suite
from torchgate.measure.sweep import outcomes
from torchgate.measure.variants import open_variants
from torchgate.measure.workers.progress import Progress
from torchgate.model.errors import InputError
from torchgate.model.report import EXIT_CODES
from torchgate.model.sweep import SWEEP_VERSION, Combination, Sweep, SweepRun
from torchgate.model.workload import Workload
from torchgate.report import html
from torchgate.report import sweep as layout

_RENDERERS: dict[str, Callable[[Sweep], str]] = {
    "text": layout.text,
    "json": results.encode_report,
    "markdown": layout.markdown,
    "html": html.render_sweep,
}


@click.command("sweep", cls=script.Command, options_metavar="[OPTIONS] -- LAUNCH LINE")
@click.option("--virtual", multiple=True, required=True, metavar="A,B", help="The chips.")
@click.option("--ranks", multiple=True, metavar="N,M", help="How many GPUs. It fills in {ranks}.")
@click.option(
    "--param",
    multiple=True,
    metavar="NAME=V,W",
    help="The values for {NAME} in the launch line. max is the largest that fits. Repeatable.",
)
@click.option("--format", type=click.Choice([*_RENDERERS]), default="text", show_default=True)
@click.option("-o", "--output", type=flags.FILE, help="Write the table to this file.")
@flags.group(script.without_ranks, flags.python, flags.timeout, flags.jobs, flags.policy)
def command(format: str, output: Path | None, words: Sequence[str], **given: Any) -> None:
    """Compare virtual chips, ranks and a script's own arguments, best first.

    \b
    Examples:
      torchgate sweep --virtual a100,h100 --param batch=max -- train.py --batch {batch}
      torchgate sweep --virtual h100 --ranks 1,8,64 -- torchrun train.py
    """
    if not words:
        raise InputError("give the launch line after --, as in -- train.py --batch {batch}")
    policy = Project.without_baselines(given["policy"]).policy
    if output:
        files.check_writable(output)
    typed = given.pop("virtual"), given.pop("ranks"), given.pop("param")
    every, options = combinations.read(*typed, words, policy), flags.options(given, policy)

    @cache
    def make(each: Combination) -> Workload:
        tpu = chips.find(each.virtual, policy.chips).tpu
        own = {**given, "devices": (), "virtual": each.virtual, "ranks": each.ranks}
        try:
            line = combinations.line(words, each, tpu.chips if tpu else each.ranks or 1)
        except ValueError as error:
            raise InputError(str(error)) from None
        workload = suite.on_its_chip(script.workload([shlex.join(line)], own), options)
        return replace(workload, name=f"{workload.name} {make.cache_info().misses}")

    for each in every:
        make(each.at(1))
    rows = {}
    try:
        with open_variants(options, Progress(say)) as variants:
            for found in outcomes(every, make, variants):
                price, own = (
                    chips.find(found.combination.virtual, policy.chips).price,
                    found.measured,
                )
                row = judge.row(found.combination, own.result, own.chips, price)
                notes = (*row.notes, *filter(None, [found.note]))
                rows[every.index(found.asked)] = replace(row, notes=notes, measured=found.values)
    except KeyboardInterrupt:
        emit(_RENDERERS[format](_sweep(rows, complete=False)), output)
        raise
    emit(_RENDERERS[format](_sweep(rows, complete=True)), output)
    has_figures = any(each.fits is not None for each in rows.values())
    raise click.exceptions.Exit(EXIT_CODES["pass" if has_figures else "error"])


def _sweep(rows: dict[int, SweepRun], complete: bool) -> Sweep:
    return Sweep(SWEEP_VERSION, judge.ranked([rows[each] for each in sorted(rows)]), complete)

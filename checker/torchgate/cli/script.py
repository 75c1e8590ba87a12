"""A script on the command line, for `profile`, `sweep` and `init`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from torchgate.cli import flags
from torchgate.measure.repo import device_guess
from torchgate.measure.workers import libraries
from torchgate.model import scripts
from torchgate.model.chips import device_of_chip
from torchgate.model.errors import InputError
from torchgate.model.workload import Workload

OPTIONS = (
    "step",
    "warmup",
    "steps",
    "ranks",
    "shapes_only",
    "loop",
    "writes",
    "network",
    "phase_budget",
    "samples",
)
without_ranks = flags.group(
    click.option(
        "--step",
        metavar="MODULE:FUNCTION",
        help="A script's step ends at each call of this.  [default: at its optimizer's step]",
    ),
    click.option("--warmup", type=int, metavar="N", help="A script's first steps.  [default: 2]"),
    click.option("--steps", type=int, metavar="N", help="A script's steady steps.  [default: 8]"),
    click.option("--shapes-only", is_flag=True, default=None, help="Run it on fake tensors."),
    click.option("--loop", type=int, metavar="N", help="Measure the script's Nth training loop."),
    click.option(
        "--writes",
        multiple=True,
        metavar="PATH",
        help="Let the script really change this file or folder. Repeatable.",
    ),
    click.option(
        "--network",
        multiple=True,
        metavar="HOST[:PORT]",
        help="Let the script really reach this peer. Repeatable.",
    ),
    click.option(
        "--phase-budget",
        type=float,
        metavar="SECONDS",
        help="For counting each of a script's periodic phases. 0 looks for none.  [default: 60]",
    ),
    click.option(
        "--samples",
        type=lambda text: int(text) if re.fullmatch(r"\s*-?\d+\s*", text) else text,
        metavar="N|MODULE:FUNCTION",
        help="The samples in a step, or the function that counts a batch's.  [default: counted]",
    ),
)
options = flags.group(
    click.option("--ranks", type=int, metavar="N", help="Run the script as rank 0 of so many."),
    without_ranks,
)


class Command(click.Command):
    """What follows `--` is the script's, whatever it looks like."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:end])
        except click.NoSuchOption as error:
            hint = "A script and its arguments go after --"
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None
        if args[end:] == ["--"]:
            raise click.UsageError("give the script after --, as in -- train.py --tiny", ctx)
        ctx.params["words"] = args[end + 1 :]
        return rest


def is_one(path: Path) -> bool:
    """Whether a file cannot be a workloads file, which would have to name torchgate."""
    return path.suffix == ".py" and path.is_file() and b"torchgate" not in path.read_bytes()


def chosen(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in OPTIONS if given[name] not in (None, ())}


def refuse_options(given: Mapping[str, Any]) -> None:
    for name in chosen(given):
        raise InputError(f"--{name.replace('_', '-')} applies to a script, and none is given")


def workload(typed: Sequence[str], given: Mapping[str, Any]) -> Workload:
    if len(given["devices"]) > 1:
        raise InputError("a script runs on one --device")
    root = Path.cwd()
    try:
        # The command may have been quoted whole, as it is in a workloads file.
        line = scripts.words_of(typed if typed[1:] or os.path.exists(typed[0]) else typed[0])
        words = scripts.launched((options := scripts.options_of(line, {}))["script"])
        if re.search(r"/|\.(py|sh)$", words[0]) and not os.path.exists(words[0]):
            raise ValueError(f"{words[0]}: no such file")
        virtual = given["virtual"] or None
        guessed = device_of_chip(virtual) if virtual else device_guess.of_script(root, words)
        device = given["devices"][0] if given["devices"] else guessed
        file = libraries.script_file(root, words)
        name = os.path.relpath(file, root) if file else scripts.program_of(words)
        return Workload(
            scripts.name_of(line),
            name,
            1,
            device,
            timing=not given["shapes_only"],
            virtual=virtual,
            **options,
            **chosen(given),
        )
    except ValueError as error:
        raise InputError(str(error)) from error

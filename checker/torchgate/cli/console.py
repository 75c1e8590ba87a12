"""Progress and messages go to standard error, and results to standard output or a file."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import click

from torchgate.formats import files
from torchgate.report.text import inert


def say(message: str) -> None:
    with suppress(OSError):  # A log that is full or gone must not stop the work.
        for line in message.splitlines():
            click.echo(inert(line), err=True)


def emit(result: str, output: Path | None = None) -> None:
    if output is None or str(output) == "-":
        click.echo(result, nl=False)
    else:
        files.write(output, click.unstyle(result))

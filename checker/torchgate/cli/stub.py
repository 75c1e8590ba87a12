"""`torchgate stub`"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import click

from torchgate.cli import flags
from torchgate.cli.console import emit
from torchgate.measure.stubbing import Stubbing
from torchgate.model.units import amount


@click.command("stub")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True), metavar="PATH...")
@click.option("--python", metavar="PYTHON", help="The Python that the job runs in.")
def command(paths: Sequence[str], python: str | None) -> None:
    """Write a small stand-in, to commit, for a checkpoint or for data that CI will not have.

    It keeps shapes, lengths and counts, and none of the content. Every run then uses it.

    \b
    Examples:
      torchgate stub data/train.bin checkpoints/base.pt
      torchgate stub ~/datasets/images
    """
    stubbing = Stubbing(Path.cwd(), flags.workload_python(python), os.environ)
    for path in paths:
        write(stubbing, Path(os.path.abspath(path)))


def write(stubbing: Stubbing, path: Path) -> None:
    written = stubbing.write(path)
    size = amount((stubbing.root / written.stub).stat().st_size, "bytes")
    emit(f"wrote {written.stub} ({size})\n")
    if stubbing.is_ignored(written.stub):
        emit("    git ignores it, so CI will not have it. Add it with `git add --force`.\n")
    for each in written.lacking[:5]:
        emit(f"    {stubbing.shown(each)} is left out. {stubbing.remedy(each)}\n")
    if written.lacking[5:]:
        emit(f"    Nor are {len(written.lacking) - 5} more files of no known format.\n")

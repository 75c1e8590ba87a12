"""`torchgate comment`"""

from __future__ import annotations

import os
from pathlib import Path

import click

from torchgate.cli import flags
from torchgate.cli.console import say
from torchgate.formats import results
from torchgate.github import comment
from torchgate.github.account import token_in
from torchgate.github.client import Client
from torchgate.github.event import Event
from torchgate.github.gate import DEFAULT_ID, Gate
from torchgate.model.errors import InputError


@click.command("comment")
@click.argument("report", type=flags.FILE, metavar="REPORT.json")
@click.option("--id", default=DEFAULT_ID, show_default=True, help="Each id has one comment.")
@click.option("--always", is_flag=True, help="Comment on a clean pull request too.")
def command(report: Path, id: str, always: bool) -> None:
    """Create or revise the pull request's comment, from the GITHUB_* variables.

    \b
    Example:
      torchgate check --format json -o report.json; torchgate comment report.json
    """
    loaded, event = results.read_report(report), Event.read(os.environ)
    if not (token := token_in(os.environ)):
        raise InputError("GITHUB_TOKEN is not set")
    client = Client(event.api_url, token)
    say(comment.post(loaded, event, client, Gate(id), always))

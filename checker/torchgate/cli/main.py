"""The `torchgate` command, and the one place where errors become messages and exit codes."""

from __future__ import annotations

import importlib
import signal
import sys
from typing import Any

import click

from torchgate import __version__
from torchgate.cli.console import say
from torchgate.model.errors import TorchgateError

# A command's module is imported when it is used, which keeps start-up short.
COMMANDS = {
    "init": "init",
    "list": "listing",
    "run": "run",
    "check": "check",
    "update": "update",
    "import": "importing",
    "bisect": "bisect",
    "comment": "comment",
    "action": "action",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> Any:
        if name not in COMMANDS:
            return None
        return importlib.import_module(f"torchgate.cli.{COMMANDS[name]}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TorchgateError as error:
            say(f"error: {error}")
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            say("interrupted")
            ctx.exit(130)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="torchgate")
def cli() -> None:
    """Stop performance regressions in PyTorch and PyTorch/XLA code.

    \b
    Examples:
      torchgate init                   write a first workload, policy and workflow
      torchgate update                 record baselines, or accept a change
      torchgate check                  measure, and compare with the baselines
      torchgate check --against main   also time against main, paired

    Exit codes: 0 pass, 1 regression, 2 bad usage or file, 3 not measured.
    """


def main() -> None:
    # A cancelled job cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    cli(prog_name="torchgate")

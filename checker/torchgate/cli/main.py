"""The `torchgate` command, and the one place where errors become messages and exit codes."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from contextlib import suppress
from typing import Any

import click

from torchgate import __version__
from torchgate.cli import rescue
from torchgate.cli.console import say
from torchgate.model.errors import TorchgateError

# A command's module is imported when it is used, which keeps start-up short.
COMMANDS = {
    "profile": "profile",
    "sweep": "sweep",
    "init": "init",
    "stub": "stub",
    "list": "listing",
    "run": "run",
    "check": "check",
    "update": "update",
    "import": "importing",
    "calibrate": "calibrate",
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
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:  # Left to click or Python it would exit 1, as a regression does.
            ctx.exit(_unexpected(error))


def _unexpected(error: Exception) -> int:
    say(f"error: {rescue.describe(error)}")
    with suppress(Exception):
        say(rescue.save())
    return TorchgateError.exit_code


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="torchgate")
def cli() -> None:
    """Stop performance regressions in PyTorch and PyTorch/XLA code.

    \b
    Examples:
      torchgate profile -- train.py    say what is slow today
      torchgate init train.py          write a workload for it, a policy and a workflow
      torchgate update                 record baselines, or accept a change
      torchgate check                  measure, and compare with the baselines
      torchgate check --against main   also time against main, paired

    Exit codes: 0 pass, 1 regression, 2 bad usage or file, 3 not measured.
    """


def main() -> None:
    # Reading a large snapshot makes millions of objects, and no cycles.
    gc.set_threshold(50_000)
    # A cancelled job and a closed terminal clean up as Ctrl-C does, except under nohup.
    for each in signal.Signals:
        if each.name in ("SIGTERM", "SIGHUP") and signal.getsignal(each) != signal.SIG_IGN:
            signal.signal(each, signal.default_int_handler)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="torchgate")
    except Exception as error:
        sys.exit(_unexpected(error))
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Python would try it again on its way out, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

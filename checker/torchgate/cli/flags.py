"""Options that several commands share."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from torchgate.formats import chips
from torchgate.judge.check import UPDATE
from torchgate.measure.options import DEFAULT_BLAME_BUDGET, DEFAULT_BUDGET, Options
from torchgate.model.errors import InputError
from torchgate.model.policy import Policy

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
SECONDS = click.FloatRange(0, 1e7, min_open=True)


def group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


policy = click.option("--policy", type=FILE, help="The policy file.  [default: torchgate.yml]")
project = group(
    click.option(
        "--baselines",
        type=click.Path(file_okay=False, path_type=Path),
        default="baselines",
        help="The baselines' folder.",
        show_default=True,
    ),
    policy,
)
virtual = click.option(
    "--virtual",
    metavar="CHIP",
    help="Measure a script, or each workload of its device, on this virtual GPU or TPU.",
)
python = click.option("--python", metavar="PYTHON", help="The Python that has torch.")
timeout = click.option(
    "--timeout", type=SECONDS, metavar="SECONDS", help="Override every workload's timeout."
)
jobs = click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Count and trace so many workloads at once.  [default: as cores and memory allow]",
)
selection = group(
    click.option(
        "-k",
        "keywords",
        multiple=True,
        metavar="NAME",
        help="Only this workload: a name, a glob or part of a name. Repeatable.",
    ),
    click.option(
        "--device",
        "devices",
        multiple=True,
        metavar="TYPE",
        help="Only workloads on this device, such as cpu or xla. Repeatable.",
    ),
    python,
    click.option("--platform", metavar="NAME", help="Require this XLA platform, such as TPU."),
    virtual,
    click.option("--variant", metavar="NAME", help="Keep this setup's baselines apart."),
    timeout,
)
budget = click.option(
    "--budget",
    type=SECONDS,
    default=DEFAULT_BUDGET,
    metavar="SECONDS",
    show_default=True,
    help="The most time to spend on sampling a workload's step.",
)
base_setup = group(
    click.option(
        "--base-setup",
        metavar="COMMAND",
        help="Run this in the base's worktree first, to build it.",
    ),
    click.option(
        "--setup-timeout",
        type=SECONDS,
        metavar="SECONDS",
        help="The most that it may take.  [default: 20 times --timeout]",
    ),
)
measuring = group(
    selection,
    click.option("--shard", metavar="I/N", help="Measure part I of N."),
    click.option("--timing/--no-timing", default=True, help="Time the steps."),
    click.option("--trace/--no-trace", default=True, help="Find costs and source lines."),
    budget,
    jobs,
    click.option(
        "--against",
        metavar="REF",
        help="Also measure this commit, paired. main... is where HEAD left main.",
    ),
    click.option(
        "--against-python", metavar="PYTHON", help="Also measure with this Python's torch, paired."
    ),
    base_setup,
    click.option(
        "--blame", is_flag=True, help="Prove which hunks cause each regression, by undoing them."
    ),
    click.option(
        "--blame-budget",
        type=SECONDS,
        metavar="SECONDS",
        help=f"The most time to spend on that.  [default: {DEFAULT_BLAME_BUDGET:g}]",
    ),
    click.option(
        "--pairing",
        type=click.Choice(["auto", "interleave", "alternate"]),
        default="auto",
        help="Interleave two live processes, or alternate whole ones as a TPU needs.",
    ),
    click.option(
        "--base",
        metavar="REF",
        help="Find edited lines and baselines from this commit, without measuring it.",
    ),
)
paths = click.option(
    "--path",
    "paths",
    multiple=True,
    metavar="PATH",
    help="A workload file or folder, instead of workloads/. Repeatable.",
)


def options(given: Mapping[str, Any], policy: Policy | None = None) -> Options:
    names = {field.name for field in fields(Options)}
    values = {
        name: value for name, value in given.items() if name in names and value not in (None, "")
    }
    if "base_setup" in values and "against" not in values and "good" not in given:
        raise InputError("--base-setup needs --against REF")
    if values.get("blame") and "against" not in values:
        raise InputError("--blame needs --against REF")
    if not re.fullmatch(r"(\w[\w.+-]{0,59})?", values.get("variant", ""), re.ASCII):
        raise InputError("--variant may hold up to 60 letters, digits and . + _ - only")
    if "platform" in values:
        values["platform"] = values["platform"].upper()
        if not re.fullmatch(r"[A-Z][A-Z0-9_]*", values["platform"]):
            raise InputError("--platform takes a name such as CPU or TPU")
    if policy:
        values["chips"], values["kernels"] = policy.chips, policy.kernels
    if policy and "virtual" in values:
        values["virtual"] = chip_name(values["virtual"], policy)
    if "shard" in values:
        values["shard"] = _shard(values["shard"])
    values["python"] = workload_python(values.get("python"))
    if "against_python" in values:
        values["against_python"] = _python("--against-python", values["against_python"])
    return Options(root=Path.cwd().resolve(), **values)


def chip_name(typed: str, policy: Policy) -> str:
    try:
        return chips.find(typed, policy.chips).name
    except ValueError as error:
        raise InputError(f"--virtual: {error}") from None


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,3})\s*/\s*(\d{1,3})\s*", text, re.ASCII)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(match[1]), int(match[2])


def workload_python(given: str | None) -> str:
    return _python("--python", given or _default_python())


def _default_python() -> str:
    """torchgate's own Python if it has torch, and otherwise the one on PATH."""
    has_torch = any(Path(folder, "torch").is_dir() for folder in sys.path if folder)
    return (
        sys.executable
        if has_torch
        else shutil.which("python") or shutil.which("python3") or sys.executable
    )


def _python(option: str, name: str) -> str:
    """Absolute, since the base runs elsewhere, but not resolved, which would leave a venv."""
    if not (found := shutil.which(os.path.expanduser(name))):
        raise InputError(f"{option}: {name} is not an executable")
    return os.path.abspath(found)


def update_command(given: Mapping[str, Any]) -> str:
    """The `update` that measures what this command measured."""
    words = [str(path) for path in given.get("inputs", ())]
    for name in (
        "python",
        "platform",
        "virtual",
        "variant",
        "against",
        "against_python",
        "base_setup",
        "setup_timeout",
        "policy",
    ):
        if given.get(name):
            words += [f"--{name.replace('_', '-')}", str(given[name])]
    words += [word for path in given.get("paths", ()) for word in ("--path", path)]
    words += [word for device in given.get("devices", ()) for word in ("--device", device)]
    if given.get("pairing") not in (None, "", "auto"):
        words += ["--pairing", given["pairing"]]
    if given.get("baselines", Path("baselines")) != Path("baselines"):
        words += ["--baselines", str(given["baselines"])]
    return f"{UPDATE} {shlex.join(words)}".strip()

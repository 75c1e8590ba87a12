"""`torchgate init`"""

from __future__ import annotations

import json
import re
import shlex
import textwrap
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import click

from torchgate.cli import flags, proving, script
from torchgate.cli.console import emit
from torchgate.cli.project import Project
from torchgate.formats import files
from torchgate.measure.repo import device_guess, script_imports
from torchgate.measure.repo.git import GitError, Repository
from torchgate.measure.repo.requirements import Installation
from torchgate.model.chips import device_of_chip
from torchgate.model.errors import InputError
from torchgate.model.policy import POLICY_FILES
from torchgate.model.workload import DEFAULT_FOLDER, Workload
from torchgate.virtual.xla import launcher as virtual_tpu

_PACKAGES = {"cpu": "torch", "xla": "torch==2.9.0 torch_xla==2.9.0", "tpu": "torch torch_tpu"}
_FRAMEWORKS = {"cpu": ["torch"], "xla": ["torch", "torch_xla"], "tpu": ["torch", "torch_tpu"]}
_WORKFLOW = ".github/workflows/torchgate.yml"
_IGNORED = re.compile(rb"^(?:\xef\xbb\xbf)?(?:/|\*\*/)?snapshots(?:/\**)?\s*$", re.MULTILINE)


@click.command(
    "init", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True}
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[LAUNCH LINE]")
@click.option(
    "--device", type=click.Choice(list(_PACKAGES)), help="[default: the one that the code imports]"
)
@flags.virtual
@click.option("--python", metavar="PYTHON", help="The Python that the job runs in.")
@click.option(
    "--action",
    default="OWNER/torchgate@COMMIT",
    metavar="REF",
    help="Where the workflow gets the Action.",
)
@script.options
def command(words: Sequence[str], device: str | None, action: str, **given: Any) -> None:
    """Write a first workload, a policy and a workflow. Nothing is overwritten.

    A job is run in the sandbox, to see which packages it needs. The files that it reads and git
    lacks get stubs, and it is run again in a clean clone.

    \b
    Examples:
      torchgate init train.py --tiny && torchgate update
      torchgate init --virtual h100 train.py
      torchgate init --virtual h100 torchrun --nproc-per-node 8 -m project.train
      torchgate init
    """
    here = Installation.of(flags.workload_python(given["python"]))
    if given["virtual"]:
        given["virtual"] = flags.chip_name(given["virtual"], Project.without_baselines(None).policy)
        if device:
            raise InputError("--virtual implies the device, so leave out --device")
    if words:
        workload = script.workload(words, {**given, "devices": [device] if device else []})
        device, name = workload.device, re.sub(r"\W", "_", workload.name).lstrip("_")
        # A file of the script's own name could be imported in its place.
        first = f"{DEFAULT_FOLDER}/{name}_script.py", "script.txt"
        arguments = _arguments(workload, given)
        packages, unknown, missing = _requirements(workload, here, given)
    else:
        script.refuse_options(given)
        device = device_of_chip(given["virtual"]) if given["virtual"] else device
        device = device or device_guess.of_project(Path.cwd())
        first = f"{DEFAULT_FOLDER}/train_step.py", "workload.txt"
        arguments = _listed(
            {"virtual": given["virtual"]} if given["virtual"] else {"device": device}
        )
        packages, unknown, missing = _PACKAGES.get(device, "torch").split(), [], []
    if given["virtual"] and device == "xla":
        pinned = {each.partition("==")[0].replace("_", "-") for each in packages}
        packages += (
            each for each in virtual_tpu.PACKAGES.split() if each.partition("==")[0] not in pinned
        )
    indent = " " * 10
    listed = textwrap.fill(
        shlex.join(packages),
        100,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )
    values = {"packages": listed, "action": action, "arguments": arguments}
    values |= {"python": here.python, "branch": json.dumps(_main_branch())}
    _create(*first, values)
    _create(POLICY_FILES[0], "policy.yml", values)
    _create(_WORKFLOW, "workflow.yml", values)
    _ignore_snapshots(Path(".gitignore"))
    if missing:
        emit("Still missing for CI:\n" + "".join(f"    {each}\n" for each in missing))
    emit("Next: `torchgate update` records baselines. `torchgate check` then guards them.\n")
    if unknown:
        names = ", ".join(unknown)
        emit(f"Not installed here from an index, so add to the workflow's pip install: {names}\n")
    if action.startswith("OWNER/"):
        emit(f"In the workflow, replace {action} with the Action's repository and commit.\n")


def _requirements(
    workload: Workload, here: Installation, given: Mapping[str, Any]
) -> tuple[list[str], list[str], list[str]]:
    """pip's arguments, the packages that the user must add, and what else CI will lack."""
    root, frameworks = Path.cwd(), _FRAMEWORKS.get(workload.device, ["torch"])
    imported = [top for top, _ in script_imports.packages(root, workload.script)]
    absent = [top for top in frameworks if top not in here.holders]
    lacking = here.lacks(root, workload.script)
    loaded: Collection[str] = ()
    missing: list[str] = []
    if not (absent or lacking):
        once = {**given, "virtual": "", "script": workload, "timing": False}
        result, missing = proving.prove(flags.options(once, Project.without_baselines(None).policy))
        loaded = result.environment.packages
        if result.error:
            missing.append(
                "The workflow installs only what its source imports. Once `torchgate profile` "
                "works, delete the workflow and repeat this."
            )
    pins, others = here.needed([*frameworks, "numpy", *imported], loaded)
    return [*absent, *pins], [*lacking, *others], missing


def _main_branch() -> str:
    with suppress(GitError):
        here = Repository.require(Path.cwd())
        remote = here.text(
            "for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/origin/HEAD"
        )
        local = here.text("branch", "--format=%(refname:short)", "--list", "main", "master")
        return (
            remote
            or next(iter(local.split()), "")
            or here.text("branch", "--show-current")
            or "main"
        )
    return "main"


def _arguments(workload: Workload, given: Mapping[str, Any]) -> str:
    where = {"virtual": workload.virtual} if workload.virtual else {"device": workload.device}
    options = {"name": workload.name, **where, **script.chosen(given)}
    variables = (f"{name}={shlex.quote(value)}" for name, value in workload.env.items())
    return f"{_literal(' '.join((*variables, shlex.join(workload.script))))}, {_listed(options)}"


def _listed(options: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={_literal(value)}" for name, value in options.items())


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | tuple) else repr(value)


def _create(name: str, starter: str, values: Mapping[str, str]) -> None:
    rivals = POLICY_FILES if name in POLICY_FILES else [name]
    if existing := [each for each in rivals if Path(each).exists() or Path(each).is_symlink()]:
        emit(f"kept {existing[0]}\n")
        return
    template = (resources.files("torchgate.cli") / "starter" / starter).read_text("utf-8")
    files.write(Path(name), Template(template).safe_substitute(values))
    emit(f"created {name}\n")


def _ignore_snapshots(path: Path) -> None:
    """`record` writes there."""
    old = files.read(path, files.MIB) if path.exists() else b""
    if not _IGNORED.search(old):
        newline = b"\r\n" if b"\r\n" in old else b"\n"
        files.append(path, newline * (old[-1:] not in (b"", b"\n")) + b"snapshots/" + newline)
        emit(f"added snapshots/ to {path}\n")

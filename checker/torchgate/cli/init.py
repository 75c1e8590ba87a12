"""`torchgate init`"""

from __future__ import annotations

import subprocess
from importlib import resources
from pathlib import Path
from string import Template

import click

from torchgate.cli import flags
from torchgate.cli.console import emit
from torchgate.formats import files
from torchgate.model.policy import POLICY_FILES

_STARTERS = {
    "workloads/train_step.py": "workload.txt",
    POLICY_FILES[0]: "policy.yml",
    ".github/workflows/torchgate.yml": "workflow.yml",
}
_PACKAGES = {"cpu": "torch", "xla": "torch==2.9.0 torch_xla==2.9.0"}


@click.command("init")
@click.option(
    "--device", type=click.Choice(list(_PACKAGES)), help="[default: xla if torch_xla is installed]"
)
@click.option("--python", metavar="PYTHON", help="The Python that has torch.")
@click.option(
    "--action",
    default="OWNER/torchgate@COMMIT",
    metavar="REF",
    help="Where the workflow gets the Action.",
)
def command(device: str | None, python: str | None, action: str) -> None:
    """Write a first workload, a policy and a workflow. Nothing is overwritten.

    \b
    Example:
      torchgate init && torchgate update && torchgate check
    """
    device = device or ("xla" if _has_xla(flags.options({"python": python}).python) else "cpu")
    for name, starter in _STARTERS.items():
        rivals = POLICY_FILES if name in POLICY_FILES else [name]
        if existing := [each for each in rivals if Path(each).exists() or Path(each).is_symlink()]:
            emit(f"kept {existing[0]}\n")
            continue
        template = Template(
            (resources.files("torchgate.cli") / "starter" / starter).read_text("utf-8")
        )
        files.write(
            Path(name),
            template.safe_substitute(device=device, packages=_PACKAGES[device], action=action),
        )
        emit(f"created {name}\n")
    emit("Next: `torchgate update` records baselines. `torchgate check` then guards them.\n")
    if action.startswith("OWNER/"):
        emit(f"In the workflow, replace {action} with the Action's repository and commit.\n")


def _has_xla(python: str) -> bool:
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch_xla'))"
    return subprocess.run([python, "-c", probe], capture_output=True).returncode == 0

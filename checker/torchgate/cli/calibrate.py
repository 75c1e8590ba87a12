"""`torchgate calibrate`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from torchgate.analysis.calibration import calibrated
from torchgate.cli.console import emit
from torchgate.cli.project import Project
from torchgate.formats import chips, files, profiler_trace, yaml_edit, yaml_text
from torchgate.model.chips import Chip
from torchgate.model.errors import FileError, InputError
from torchgate.model.profiled import Calibration
from torchgate.report import calibration
from torchgate.report.text import inert

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("calibrate")
@click.argument("traces", nargs=-1, required=True, type=_FILE, metavar="TRACE...")
@click.option("--virtual", required=True, metavar="CHIP", help="The GPU that they were made on.")
@click.option("--plot", type=_FILE, default="calibration.svg", help="Where to draw the errors.")
@click.option("--policy", type=_FILE, help="The policy's file, if not torchgate.yml.")
@click.option("--dry-run", is_flag=True, help="Show the errors, and leave the policy alone.")
def command(
    traces: Sequence[Path], virtual: str, plot: Path, policy: Path | None, dry_run: bool
) -> None:
    """Compare a chip's prices with your own torch.profiler traces, and correct it in the policy.

    Record a few steps with record_shapes=True, and export them with export_chrome_trace.

    \b
    Examples:
      torchgate calibrate trace.json.gz --virtual h100
      torchgate calibrate other.json --virtual h100 --dry-run
    """
    project = Project.without_baselines(policy)
    try:
        chip = chips.find(virtual, project.policy.chips)
    except ValueError as error:
        raise InputError(f"--virtual: {error}") from None
    if chip.tpu:
        raise InputError(f"only a GPU can be calibrated, and {chip.name} is a TPU")
    read = {path: profiler_trace.read(path) for path in traces}
    for path, each in read.items():
        _check_device(path, each.device, chip)
    found = calibrated((op for each in read.values() for op in each.ops), chip)
    if not found.points:
        raise InputError("none of the traces' kernels can be priced from their shapes")
    files.write(plot, calibration.plot(found))
    emit(f"{calibration.text(found)}wrote {plot}\n")
    if not dry_run:
        present = (each for each in project.policy_files if each.exists())
        _write(file := next(present, project.policy_files[0]), found)
        emit(f"wrote the corrections for {chip.name} to {file}. Run `torchgate update` next.\n")


def _check_device(path: Path, device: str, chip: Chip) -> None:
    """A board that torchgate does not list may be calibrated as any chip."""
    other = next((name for name, each in chips.listed().items() if each.label == device), "")
    if other and device != chip.label:
        said = f"was made on an {inert(device)}, and not on {chip.name}. Use --virtual {other}."
        raise FileError(path, said)


def _write(file: Path, found: Calibration) -> None:
    data = files.read(file, yaml_text.MAX_BYTES) if file.exists() else b""
    try:
        keys = "chips", found.chip, "corrections"
        files.write(file, yaml_edit.with_value(data.decode(), keys, found.corrections))
    except ValueError as error:
        entry = f"{found.chip}: {{corrections: {found.corrections}}}"
        raise FileError(file, f"was left alone, since {error}. Add to its chips: {entry}") from None

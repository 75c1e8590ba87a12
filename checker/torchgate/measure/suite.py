"""Finds the workloads, and picks those to measure."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torchgate.formats import chips
from torchgate.formats.store import refuse_collisions
from torchgate.measure.options import Options
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import WorkerError
from torchgate.measure.workers.progress import Progress
from torchgate.model.baseline import Key
from torchgate.model.errors import InputError
from torchgate.model.names import select
from torchgate.model.snapshot import Result
from torchgate.model.targets import VIRTUAL, target_of
from torchgate.model.workload import DEFAULT_FOLDER, Workload


@dataclass(frozen=True)
class Suite:
    workloads: dict[Key, Workload]
    broken: tuple[Result, ...]
    platform: str

    def selected(self, options: Options, known: Collection[str]) -> list[Key]:
        """`known` adds the baselines' names, so that `-k` means the same when judging."""
        names = select({*known, *(name for _, name in self.workloads)}, options.keywords)
        return [
            key
            for key, workload in self.workloads.items()
            if key[1] in names and (not options.devices or workload.device in options.devices)
        ]


def relative_paths(options: Options) -> tuple[str, ...]:
    return tuple(os.path.relpath((options.root / p).resolve(), options.root) for p in options.paths)


def workload_files(root: Path, paths: Collection[str]) -> list[str]:
    files: list[Path] = []
    for name in paths or [DEFAULT_FOLDER]:
        path = root / name
        if path.is_dir():
            files += _python_files(path)
        elif path.exists():
            files.append(path)
        elif paths:
            raise InputError(f"{name}: no such file or folder")
    return sorted({os.path.relpath(file, root) for file in files})


def _python_files(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*.py"):
        hidden = any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        if path.is_file() and not hidden and path.name != "conftest.py":
            yield path


def on_its_chip(workload: Workload, options: Options) -> Workload:
    """`--virtual` takes the place of the workload's own chip, or of a real device of its kind."""
    try:
        chip = chips.find(workload.virtual, options.chips) if workload.virtual is not None else None
        if (
            options.virtual
            and (chosen := chips.find(options.virtual, options.chips)).device == workload.device
        ):
            chip, workload = chosen, replace(workload, shapes_only=False, instructions=False)
    except ValueError as error:
        raise InputError(f"{workload.file}:{workload.line}: {error}") from None
    if not chip:
        return workload
    whole, chip = options.whole_timeline, replace(chip, kernels=options.kernels)
    return replace(workload, virtual=chip.name, chip=chip, timing=False, whole_timeline=whole)


def target_for(workload: Workload, platform: str, variant: str) -> str:
    if workload.chip:
        own = ".".join(filter(None, (workload.chip.name, variant)))
        return target_of(workload.device, VIRTUAL, own)
    return target_of(workload.device, workload.env.get("PJRT_DEVICE", platform), variant)


def discover(launcher: Launcher, options: Options, progress: Progress) -> Suite:
    declared = [on_its_chip(options.script, options)] if options.script else []
    files = [] if declared else workload_files(launcher.checkout.root, relative_paths(options))
    broken: list[Result] = []
    try:
        if files or (declared and not declared[0].chip):
            launcher.ready(options, files)
        if options.platform:
            launcher.platform("xla", {})
    except WorkerError as error:
        return Suite({}, (Result("", "", error=error.failure),), options.platform)
    for file in files:
        try:
            declared += launcher.declared(file, options, progress.echo(file))
        except WorkerError as error:
            broken.append(Result(file, "", error=error.failure))
    declared = [on_its_chip(each, options) for each in declared]
    platform = launcher.python.environ.get("PJRT_DEVICE", "")
    if not platform and any(each.device == "xla" and not each.chip for each in declared):
        platform = "CPU"
        with suppress(WorkerError):  # Reported for each workload that needs the device.
            platform = launcher.platform("xla", {})
    workloads: dict[Key, Workload] = {}
    for workload in declared:
        key = target_for(workload, platform, options.variant), workload.name
        if first := workloads.get(key):
            raise InputError(
                f"{workload.file}:{workload.line}: the name {workload.name!r} is already used at "
                f"{first.file}:{first.line}. Give one of them another with name=."
            )
        workloads[key] = replace(workload, timeout=options.timeout or workload.timeout)
    refuse_collisions(workloads)
    return Suite(workloads, tuple(broken), platform)

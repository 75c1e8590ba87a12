"""Prepares the other side of a comparison."""

from __future__ import annotations

import subprocess
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgate.formats.store import Store
from torchgate.measure.environ import without_secrets
from torchgate.measure.git import Repository
from torchgate.measure.options import Options
from torchgate.measure.process import WorkerError
from torchgate.measure.progress import Progress
from torchgate.measure.side import Checkout, Side
from torchgate.measure.suite import relative_paths, workload_files
from torchgate.model.baseline import Acceptance, Key
from torchgate.model.errors import InputError
from torchgate.model.snapshot import Failure
from torchgate.model.workload import Workload


@dataclass
class Opponent:
    side: Side
    options: Options
    commit: str = ""
    store: Store | None = None
    problem: str = ""
    files: dict[str, list[Workload] | Failure] = field(default_factory=dict)

    def counterpart(self, workload: Workload) -> Workload | str:
        """The base's workload of this name, wherever it is declared, or why there is none."""
        if self.problem:
            return self.problem
        root = self.side.checkout.root
        paths = [p for p in relative_paths(self.options) if (root / p).exists()]
        for file in dict.fromkeys([workload.file, *workload_files(root, paths)]):
            declared = self._declared(file) if (root / file).is_file() else []
            for other in [] if isinstance(declared, Failure) else declared:
                if (other.name, other.device) == (workload.name, workload.device):
                    return replace(other, timeout=self.options.timeout or other.timeout)
        if isinstance(failure := self.files.get(workload.file), Failure):
            return cannot_run(failure)
        return "lacks this workload"

    def accepted(self, key: Key, label: str, own: tuple[Acceptance, ...]) -> tuple[Acceptance, ...]:
        """What counts as accepted before this change. `own` is the head's list."""
        if self.store is None:
            return tuple(each for each in own if each.against not in ("", label))
        with suppress(InputError):  # This change may be the one that repairs the file.
            if baseline := self.store.get(key):
                return baseline.accepted
        return ()

    def _declared(self, file: str) -> list[Workload] | Failure:
        if file not in self.files:
            try:
                self.files[file] = self.side.declared(file)
            except WorkerError as error:
                self.files[file] = error.failure
        return self.files[file]


def cannot_run(failure: Failure) -> str:
    return f"cannot run it: {failure.message}. {failure.advice}".strip()


def prepare(
    head: Side,
    options: Options,
    store: Store,
    scratch: Path,
    cleanup: ExitStack,
    progress: Progress,
) -> Opponent:
    checkout, commit, base_store = head.checkout, "", None
    if options.against:
        repository = Repository.require(options.root)
        commit = repository.resolve(options.against)
        tree = cleanup.enter_context(repository.worktree(commit, scratch / "base"))
        checkout = Checkout(tree.root, tree.top, repository.top, head.checkout.src_first)
        folder = (options.root / store.folder).resolve()
        inside = folder.is_relative_to(repository.top)
        base_store = Store(tree.top / folder.relative_to(repository.top) if inside else scratch)
        if options.base_setup:
            set_up(options.base_setup, tree.root, progress)
    launch = head.launch
    if options.against_python:
        launch = replace(launch, command=[options.against_python])
    side = cleanup.enter_context(Side(launch, checkout, head))
    opponent = Opponent(side, options, commit, base_store)
    try:
        side.ready()
    except WorkerError as error:
        if options.against_python:
            raise InputError(f"--against-python: {error.failure.message}") from None
        opponent.problem = cannot_run(error.failure)
    if not options.against and side.torch_is_own and head.torch_is_own:
        raise InputError("both Pythons import torch from this checkout; add --against REF")
    return opponent


class SetupError(InputError):
    exit_code = 3


def set_up(command: str, folder: Path, progress: Progress) -> None:
    progress.say(f"setting up: {command}")
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env=without_secrets(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    progress.echo("set-up")(done.stdout[-4000:].decode(errors="replace"))
    if done.returncode:
        raise SetupError(f"the set-up command exited with status {done.returncode}: {command}")

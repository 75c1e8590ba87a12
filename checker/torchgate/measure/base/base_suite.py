"""The base of a comparison: another commit, another Python or both."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgate.formats.store import Store
from torchgate.measure.base import building, ignored_data
from torchgate.measure.base.head_usage import Edits
from torchgate.measure.options import Options
from torchgate.measure.repo.git import Repository
from torchgate.measure.suite import relative_paths, workload_files
from torchgate.measure.timing import pairing
from torchgate.measure.workers import passes
from torchgate.measure.workers.fork_chain import Checkout
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import WorkerError
from torchgate.measure.workers.progress import Progress
from torchgate.model.baseline import Acceptance, Key
from torchgate.model.errors import InputError
from torchgate.model.snapshot import Base, Failure, Result, StoredFigures
from torchgate.model.workload import Workload


@dataclass
class BaseSuite:
    launcher: Launcher
    options: Options
    commit: str = ""
    # The base's own baselines, if they are in the repository.
    store: Store | None = None
    edits: Edits | None = None
    # Why none of its workloads can run.
    failure: Failure | None = None
    # What was opened by the set-up or by imports, which several workloads share.
    borrowed: list[str] = field(default_factory=list)
    files: dict[str, list[Workload] | Failure] = field(default_factory=dict)
    found: dict[Key, Workload | Failure | None] = field(default_factory=dict)
    # The base's workload for each that it could measure.
    counterparts: dict[Key, Workload] = field(default_factory=dict)

    def measure(
        self,
        key: Key,
        workload: Workload,
        scratch: str,
        accepted: tuple[Acceptance, ...],
        listener: passes.Listener,
        known: Result | None = None,
    ) -> Base:
        """Measure the base's workload of this name, unless its result is `known`.

        `accepted` is the head's list.
        """
        label = self.commit[:12] or self.options.against_python
        other = self.find(key, workload)
        if other is None:
            return Base(label, problem="lacks this workload")
        if isinstance(other, Failure):
            return failed(Base(label), other)
        with self.watch() as opened:
            result = known or passes.measure(
                self.launcher, other, key[0], self.options, scratch, listener
            )
        if result.error:
            return failed(Base(label), result.error)
        self.counterparts[key] = other
        label = self.commit[:12] or f"torch {result.environment.torch}"
        copies = self.edits.installed_copies(listener.installed) if self.edits else iter(())
        base = Base(
            label,
            result,
            commit=self.commit,
            interleaved=pairing.can_interleave(key[0], self.options),
            borrowed=next(iter([*self.borrowed, *opened]), "") or next(copies, ""),
        )
        if self.store is None:
            return replace(
                base, accepted=tuple(a for a in accepted if a.against not in ("", label))
            )
        with suppress(InputError):  # This change may be the one that repairs the file.
            if old := self.store.get(key):
                stored = StoredFigures(
                    old.steps, old.counters, old.fallback_ops, old.cost, old.phases, old.input
                )
                return replace(base, accepted=old.accepted, stored=stored)
        return replace(base, stored=StoredFigures())

    def find(self, key: Key, workload: Workload) -> Workload | Failure | None:
        """Nothing else may be running when this is first asked for a key."""
        if key not in self.found:
            with self.watch() as opened:
                self.found[key] = self._counterpart(workload)
            self.borrowed += opened
        return self.found[key]

    def watch(self) -> AbstractContextManager[list[str]]:
        return self.edits.watch() if self.edits else nullcontext([])

    def _counterpart(self, workload: Workload) -> Workload | Failure | None:
        """The base's workload of this name, wherever it is declared, or why there is none."""
        if self.failure:
            return self.failure
        root = self.launcher.checkout.root
        paths = [p for p in relative_paths(self.options) if (root / p).exists()]
        for file in dict.fromkeys([workload.file, *workload_files(root, paths)]):
            declared = self._declared(file) if (root / file).is_file() else []
            if other := workload.closest(() if isinstance(declared, Failure) else declared):
                # Both sides run on the change's chip, if it has one.
                other = replace(
                    other,
                    virtual=workload.virtual,
                    chip=workload.chip,
                    phase_budget=workload.phase_budget,
                    samples=other.samples or workload.samples,
                    shapes_only=other.shapes_only and not workload.chip,
                )
                timeout = self.options.timeout or other.timeout
                return replace(other, timeout=timeout)
        failure = self.files.get(workload.file)
        return failure if isinstance(failure, Failure) else None

    def _declared(self, file: str) -> list[Workload] | Failure:
        if file not in self.files:
            try:
                self.files[file] = self.launcher.declared(file, self.options)
            except WorkerError as error:
                self.files[file] = error.failure
        return self.files[file]


def failed(base: Base, failure: Failure) -> Base:
    problem = f"cannot run it: {failure.message}. {failure.advice}".strip()
    return replace(base, problem=problem, failure=failure)


def prepare(
    head: Launcher,
    options: Options,
    store: Store,
    scratch: Path,
    cleanup: ExitStack,
    progress: Progress,
) -> BaseSuite:
    checkout, commit, base_store, edits = head.checkout, "", None, None
    if options.against:
        repository = Repository.require(options.root)
        commit = repository.resolve(options.against)
        tree = cleanup.enter_context(repository.worktree(commit, scratch / "base"))
        checkout = Checkout(tree.root, tree.top, repository.top, head.checkout.src_first)
        edits = Edits(repository, commit)
        folder = (options.root / store.folder).resolve()
        if folder.is_relative_to(repository.top):
            base_store = Store(tree.top / folder.relative_to(repository.top))
    python = head.python
    if options.against_python:
        python = replace(python, command=[options.against_python])
    base = BaseSuite(Launcher(python, checkout, head), options, commit, base_store, edits)
    cleanup.enter_context(base.launcher)
    with base.watch() as opened:
        if options.base_setup:
            building.build(options, checkout.root, progress)
        if options.against:  # After the set-up, which must not write through the links.
            has_links = ignored_data.link_into_base(repository, checkout.top)
            base.launcher.checkout = replace(checkout, has_links=has_links)
        try:
            base.launcher.ready(
                options, workload_files(head.checkout.root, relative_paths(options))
            )
        except WorkerError as error:
            if options.against_python:
                raise InputError(f"--against-python: {error.failure.message}") from None
            base.failure = error.failure
    base.borrowed += opened
    if not options.against and base.launcher.torch_is_own and head.torch_is_own:
        raise InputError("both Pythons import torch from this checkout; add --against REF")
    return base

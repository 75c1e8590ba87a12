"""A project's baselines and policy, and the steps that several commands take with them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchgate.cli import flags, rescue
from torchgate.cli.console import say
from torchgate.formats import policy as policy_format
from torchgate.formats import results
from torchgate.formats.store import Conflicts, Store, refuse_conflicts
from torchgate.judge import check, merge
from torchgate.measure.repo import gate_edits
from torchgate.measure.repo.git import Repository
from torchgate.model.baseline import Baseline, Key
from torchgate.model.errors import InputError
from torchgate.model.policy import POLICY_FILES, Policy
from torchgate.model.report import Report
from torchgate.model.snapshot import Snapshot

_MEASURING_ONLY = (
    "against",
    "against_python",
    "base_setup",
    "blame",
    "shard",
    "variant",
    "virtual",
    "platform",
    "devices",
    "paths",
)


@dataclass(frozen=True)
class Project:
    root: Path
    store: Store
    policy_files: tuple[Path, ...]
    policy: Policy

    @staticmethod
    def open(baselines: Path, policy: Path | None = None, root: Path = Path()) -> Project:
        candidates = policy_candidates(policy, root)
        present = [file for file in candidates if policy or file.exists()]
        if len(present) > 1:
            raise InputError(f"both {' and '.join(POLICY_FILES)} exist. Keep one.")
        read = policy_format.read(present[0]) if present else Policy()
        return Project(root.resolve(), Store(root / baselines), candidates, read)

    @staticmethod
    def without_baselines(policy: Path | None) -> Project:
        return Project.open(Path(os.devnull), policy)

    def measure(
        self,
        given: Mapping[str, Any],
        to_store: bool,
        save: Callable[[Snapshot], None] = lambda _: None,
    ) -> Snapshot:
        from torchgate.measure.run import measure
        from torchgate.measure.workers.progress import Progress

        def keep(snapshot: Snapshot) -> None:
            rescue.remember(snapshot)
            save(snapshot)

        options, cache = flags.options(given, self.policy), given.get("cache")
        return measure(options, self.store, self.policy, Progress(say), to_store, keep, cache)

    def snapshots(self, given: Mapping[str, Any], to_store: bool) -> list[Snapshot]:
        """Read the snapshots that were given, or else measure. Workload files count as paths."""
        inputs: Sequence[Path] = given["inputs"]
        code = list(filter(holds_code, inputs))
        if len(code) == len(inputs):
            return [self.measure({**given, "paths": (*given["paths"], *map(str, code))}, to_store)]
        if code:
            raise InputError("give either snapshots or workload files, not both")
        refuse_measuring_options(given)
        return read_snapshots(inputs)

    def join(
        self,
        snapshots: Sequence[Snapshot],
        keywords: Sequence[str] = (),
        commit: str = "",
        whole: bool = True,
        conflicted: Conflicts | None = None,
    ) -> tuple[merge.Run, dict[Key, Baseline]]:
        """Without `conflicted`, a merge conflict in a measured workload's baseline is refused."""
        targets = {result.target for each in snapshots for result in each.workloads}
        targets |= {
            key[0] for each in snapshots if each.selection for key in each.selection.declared
        }
        found: Conflicts = {} if conflicted is None else conflicted
        baselines = self.store.read(targets, found)
        known = {*(name for _, name in baselines), *self.store.names()}
        run = merge.merge(snapshots, keywords, known, commit, whole)
        if conflicted is None:
            refuse_conflicts(found, (*run.results, *run.orphans(baselines)))
        return run, baselines

    def judge(
        self, run: merge.Run, baselines: Mapping[Key, Baseline], update: str, base: str
    ) -> Report:
        """If `base` is a commit of this repository, the report lists the edits made since."""
        repository = Repository.find(self.root)
        edited = []
        if repository and base and repository.lookup(base):
            edited = gate_edits.since(repository, base, self.store.folder, self.policy_files)
        report = check.check(run, baselines, self.policy, update, edited)
        return replace(report, prefix=repository.prefix if repository else "")


def holds_code(path: Path) -> bool:
    return path.suffix == ".py" or (path.is_dir() and any(path.rglob("*.py")))


def read_snapshots(paths: Sequence[Path]) -> list[Snapshot]:
    found = (sorted(path.rglob("*.json")) if path.is_dir() else [path] for path in paths)
    return [results.read_snapshot(file) for group in found for file in group]


def refuse_measuring_options(given: Mapping[str, Any]) -> None:
    for name in _MEASURING_ONLY:
        if given.get(name):
            flag = f"--{name.replace('_', '-').removesuffix('s')}"
            raise InputError(f"{flag} applies when measuring. Give it to `torchgate run` instead.")


def policy_candidates(policy: Path | None, root: Path = Path()) -> tuple[Path, ...]:
    return (policy,) if policy else tuple(root / name for name in POLICY_FILES)

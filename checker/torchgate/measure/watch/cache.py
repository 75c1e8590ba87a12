"""What one run leaves for the next: a Python with torch imported, and results that still hold."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from torchgate.measure.workers.launcher import Launcher
from torchgate.model.baseline import Key
from torchgate.model.snapshot import Result
from torchgate.model.workload import Workload


@dataclass(frozen=True)
class Kept:
    workload: Workload
    result: Result
    # The user's modules that it imported.
    modules: frozenset[str]


@dataclass
class Warm:
    launcher: Launcher
    scratch: str
    kept: dict[Key, Kept] = field(default_factory=dict)
    # The commits of both sides when those were measured.
    commits: tuple[str, str] = ("", "")

    @property
    def modules(self) -> set[str]:
        return {file for each in self.kept.values() for file in each.modules}

    def keep(self, workload: Workload, result: Result, modules: Collection[str]) -> None:
        if not (result.error or result.unavailable.keys() - result.skipped):
            self.kept[result.key] = Kept(workload, result, frozenset((workload.file, *modules)))

    def still_valid(
        self, workloads: Mapping[Key, Workload], commits: tuple[str, str]
    ) -> dict[Key, Result]:
        if commits != self.commits:
            self.kept.clear()
        self.commits = commits
        return {
            k: each.result for k, each in self.kept.items() if workloads.get(k) == each.workload
        }

    def forget(self, changed: Collection[str]) -> None:
        """Any workload may read a file that none imports, or run one that its code names."""
        self.launcher.forget_files()
        names = [os.path.basename(file).encode() for file in changed]
        stale = {file for file in self.modules if file in changed or self._mentions(file, names)}
        if not self.modules.issuperset(changed):
            self.kept.clear()
        self.kept = {key: each for key, each in self.kept.items() if not each.modules & stale}

    def _mentions(self, file: str, names: Collection[bytes]) -> bool:
        with suppress(OSError):
            text = (self.launcher.checkout.root / file).read_bytes()
            return any(name in text for name in names)
        return True

"""What one run leaves for the next: a Python with torch imported, and results that still hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.reads import Reads
from torchgate.model.baseline import Key
from torchgate.model.snapshot import Result
from torchgate.model.workload import Workload


@dataclass(frozen=True)
class Cached:
    workload: Workload
    result: Result
    # The user's modules that it imported.
    modules: tuple[str, ...]


@dataclass
class Cache:
    launcher: Launcher
    scratch: str
    results: dict[Key, Cached] = field(default_factory=dict)
    # What each workload read when it was last measured, even if it failed.
    reads: dict[Key, Reads] = field(default_factory=dict)
    # The commits of both sides when those were measured.
    commits: tuple[str, str] = ("", "")

    def keep(self, workload: Workload, result: Result, modules: tuple[str, ...]) -> None:
        measured = not (result.error or result.unavailable.keys() - result.skipped)
        if measured and self.reads[result.key].complete:
            self.results[result.key] = Cached(workload, result, modules)

    def still_valid(
        self, workloads: Mapping[Key, Workload], commits: tuple[str, str]
    ) -> dict[Key, Result]:
        """A result holds only while everything that its workload read is unchanged."""
        self.results = {
            key: each
            for key, each in self.results.items()
            if commits == self.commits
            and workloads.get(key) == each.workload
            and not self.reads[key].changed()
        }
        self.commits = commits
        self.reads = {
            key: self.reads[key] if key in self.results else Reads(self.scratch)
            for key in workloads
        }
        return {key: each.result for key, each in self.results.items()}

    def forget_imports(self) -> None:
        """After an edit. torch is imported again only if a module outside the project changed."""
        changed = {path for each in self.reads.values() for path in each.changed()}
        if any(changed & each.libraries for each in self.reads.values()):
            self.launcher.close()
        self.launcher.forget_files()

"""Measures variants of workloads on virtual chips, side by side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from torchgate.measure import suite
from torchgate.measure.options import Options
from torchgate.measure.run import open_launcher
from torchgate.measure.workers import parallel, passes
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.progress import Progress
from torchgate.model.snapshot import Location, Result
from torchgate.model.workload import Workload

K = TypeVar("K")


@dataclass(frozen=True)
class Measured:
    result: Result
    # The GPUs, or the TPU's chips.
    chips: int
    # By fix: the lines at which it took effect.
    fixed: Mapping[str, tuple[Location, ...]]


@dataclass(frozen=True)
class Variants:
    launcher: Launcher
    scratch: str
    options: Options
    progress: Progress

    def each(self, workloads: Mapping[K, Workload]) -> Iterator[tuple[K, Measured]]:
        jobs = min(self.options.jobs or parallel.default(), len(workloads)) or 1
        return parallel.with_retries(
            list(workloads),
            lambda key: self._one(key, workloads[key]),
            jobs,
            lambda key: key,
            _may_lack_memory,
        )

    def _one(self, label: object, workload: Workload) -> Measured:
        """Nothing that a variant writes is kept."""
        workload = replace(workload, writes=(), timeout=self.options.timeout or workload.timeout)
        target = suite.target_for(workload, "", self.options.variant)
        self.progress.say(f"measuring {label}")
        with self.progress.doing(str(label)) as now:
            heard = passes.Listener(doing=now)
            own = self.launcher, workload, target, self.options, self.scratch, heard
            result = passes.measure(*own)
        return Measured(result, passes.size(self.launcher.launched(workload)), heard.fixed)


def _may_lack_memory(found: Measured) -> bool:
    return found.result.error is not None and found.result.error.kind in ("host-full", "crashed")


@contextmanager
def open_variants(options: Options, progress: Progress) -> Iterator[Variants]:
    with open_launcher(options) as (launcher, scratch):
        launcher.sandboxes.say = progress.say
        yield Variants(launcher, scratch, options, progress)

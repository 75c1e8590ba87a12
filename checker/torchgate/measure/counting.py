"""Counts and traces workloads, on both sides, and side by side where the device can be shared."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from torchgate.measure.base.base_suite import BaseSuite
from torchgate.measure.base.cache import TraceCache, shows_no_change
from torchgate.measure.options import Options
from torchgate.measure.workers import parallel, passes
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.progress import Progress
from torchgate.measure.workers.reads import Reads
from torchgate.model.baseline import Baseline, Key
from torchgate.model.policy import Policy
from torchgate.model.snapshot import Base, Failure, Result
from torchgate.model.targets import runs_on_the_cpu
from torchgate.model.workload import Workload

T = TypeVar("T")


@dataclass
class Counting:
    head: Launcher
    base: BaseSuite | None
    options: Options
    scratch: str
    baselines: Mapping[Key, Baseline]
    progress: Progress
    workloads: Mapping[Key, Workload]
    reads: Mapping[Key, Reads]
    policy: Policy
    cache: TraceCache | None
    # The user's modules that each workload imported.
    modules: dict[Key, tuple[str, ...]] = field(default_factory=dict)
    started: list[Key] = field(default_factory=list)

    def run(self) -> Iterator[tuple[Key, Result]]:
        count = self.options.jobs or parallel.default()
        shared = [key for key in self.workloads if self._can_share(key)]
        shared = shared if count > 1 and len(shared) > 1 else []
        heads = {}
        for key, result in parallel.with_retries(
            shared, self._head, count, self._claim, _should_retry_alone
        ):
            if self.base and not result.error:
                heads[key] = result
            else:
                yield key, result
        # While a base runs, nothing else may open the files that the change edits.
        keys = [key for key in shared if key in heads]
        for key in keys if self.base else ():
            self.base.find(key, self.workloads[key])  # type: ignore[union-attr]
        bases = parallel.with_retries(
            keys, lambda key: self._base(heads[key]), count, self._claim, _should_retry_base_alone
        )
        for key, base in bases:
            yield key, _with_base(heads[key], base)
        for key in [key for key in self.workloads if key not in shared]:
            result = self._head(key)
            paired = self.base and not result.error
            yield key, _with_base(result, self._base(result)) if paired else result

    def _can_share(self, key: Key) -> bool:
        """By default not what takes much memory."""
        stored = self.baselines[key].cost if key in self.baselines else {}
        peak = max(stored.get("peak_memory", 0), stored.get("compiled_memory", 0))
        has_data = not (self.workloads[key].shapes_only or self.workloads[key].chip)
        large = peak > parallel.MEMORY_FOR_ONE / 2 and has_data
        return runs_on_the_cpu(key[0]) and bool(self.options.jobs or not large)

    def _claim(self, key: Key) -> Hashable:
        """Scripts that may really write could write the same files."""
        return "writes" if self.workloads[key].writes else key

    def _head(self, key: Key) -> Result:
        workload, label = self.workloads[key], f"{key[1]} ({key[0]})"
        if key not in self.started:
            self.started.append(key)
            self.progress.say(f"[{len(self.started)}/{len(self.workloads)}] {label}")
        with self.progress.doing(label) as now:
            listener = passes.Listener(
                self.progress.echo(workload.name), now, reads=self.reads.get(key)
            )
            result = passes.measure(
                self.head, workload, key[0], self.options, self.scratch, listener
            )
        if at := result.loop:
            self.progress.say(f"{label}: measured the loop at {at.file}:{at.line}")
        self.modules[key] = listener.modules
        if self.cache and self.cache.head_commit and listener.recorded:
            self.cache.put(self.cache.head_commit, workload, result, *listener.recorded)
        return result

    def _base(self, head: Result) -> Base:
        assert self.base
        key, commit, baseline = head.key, self.base.commit, self.baselines.get(head.key)
        workload, label = self.workloads[key], f"{key[1]} ({key[0]}), on the base"
        accepted = baseline.accepted if baseline else ()
        with self.progress.doing(label) as now:
            listener = passes.Listener(doing=now, reads=self.reads.get(key))
            measure = partial(self.base.measure, key, workload, self.scratch, accepted, listener)
            if self.cache and (known := self.cache.get(commit, workload, head)):
                base = measure(known)
                if base.result and shows_no_change(replace(head, base=base), baseline, self.policy):
                    self.progress.say(f"{label}: as an earlier run measured it")
                    return base
            base = measure()
        if self.cache and listener.recorded and not base.borrowed:
            self.cache.put(commit, workload, head, *listener.recorded)
        return base


def _with_base(result: Result, base: Base) -> Result:
    if base.failure and base.failure.kind == "tpu-stayed-busy":
        return replace(result, error=Failure(f"the base {base.problem}"))
    return replace(result, base=base)


def _should_retry_alone(result: Result) -> bool:
    """Alone, it may have the memory, the port or the lock that it needs."""
    if result.error:
        return result.error.kind != "timed-out"
    return "trace" in result.unavailable.keys() - result.skipped


def _should_retry_base_alone(base: Base) -> bool:
    """The kernel does not say which of the bases opened a file."""
    failed = bool(base.failure or (base.result and _should_retry_alone(base.result)))
    return failed or bool(base.borrowed)

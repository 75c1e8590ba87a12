"""Counts the batches that the main thread takes from loaders, queues and pools of threads."""

from __future__ import annotations

import os
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torchgate.estimate import waiting
from torchgate.model.baseline import InputCost
from torchgate.model.snapshot import CpuTime
from torchgate.trace.stacks import Frame
from torchgate.worker.lines.frames import is_main_thread, users_line
from torchgate.worker.probes.input.workers import BatchTimer, Timed
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate import virtual
from torchgate.worker.torch_api import loaders, names, patches, xla_loaders
from torchgate.worker.torch_api.patching import never_compiled


class Loaded(NamedTuple):
    source: int
    cost: InputCost
    lines: dict[Frame, float]
    parts: dict[str, CpuTime]


class Loading(Probe):
    """A source is a loader's first worker, the id of a dataset or a queue, or a pool's line."""

    name = "input"
    serves_phases = True

    def start(self) -> None:
        self.timer = BatchTimer(os.path.join(self.observer.scratch, "batches"), self.cleanup)
        # By source: the batches so far, those of the steady steps, and its workers if it says.
        self.taken: Counter[int] = Counter()
        self.steady: Counter[int] = Counter()
        self.workers: dict[int, int] = {}
        # The source of each worker's process, and the id of each source's dataset.
        self.processes: dict[int, int] = {}
        self.datasets: dict[int, int] = {}
        # By the line that first gives it a task, since a program may make a pool in each step.
        self.sources: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        # Each future's pool with that pool's threads, and the futures that each has outstanding.
        self.pools: WeakKeyDictionary[Any, tuple[int, int]] = WeakKeyDictionary()
        self.in_flight: Counter[int] = Counter()
        # How many batches the main thread has awaited from other processes.
        self.read_ahead = self.awaited = 0
        patches.XLA_NEXT_BATCH.wrap_on_import(self.cleanup, self._next_on_device)
        patches.NEXT_BATCH.wrap(self.cleanup, self._next_batch, from_dynamo=True)
        patches.QUEUE_GET.wrap(self.cleanup, never_compiled(self._get), from_dynamo=True)
        patches.POOL_SUBMIT.wrap(self.cleanup, never_compiled(self._submit), from_dynamo=True)
        patches.POOL_RESULT.wrap(self.cleanup, never_compiled(self._result), from_dynamo=True)

    def slowest(self, taken: Mapping[int, float], by_dataset: bool = False) -> Loaded | None:
        """Of the sources that workers prepare. With `by_dataset`, a loader's epochs are one."""
        same = self.datasets if by_dataset else {}
        timed: dict[int, list[Timed]] = defaultdict(list)
        batches: dict[int, float] = defaultdict(float)
        for each in self.timer.read():
            source = self.processes.get(each.source, each.source)
            timed[same.get(source, source)].append(each)
        for source, count in taken.items():
            batches[same.get(source, source)] += count
        found = (
            self.cost(source, _after_the_first(timed[source]), count)
            for source, count in batches.items()
            if timed[source]
        )
        return max(found, key=lambda each: waiting.loading_time(each.cost), default=None)

    def cost(self, source: int, timed: list[Timed], batches: float) -> Loaded:
        lines: dict[Frame, float] = defaultdict(float)
        for line, seconds in (line for each in timed for line in each.lines):
            lines[tuple(line)] += batches * seconds / len(timed)  # type: ignore[index]
        cost = InputCost(
            loading=batches * statistics.fmean(each.cpu for each in timed),
            loading_sleep=batches * statistics.fmean(each.sleep for each in timed),
            workers=self.workers.get(source) or len({each.worker for each in timed}),
            batches=batches,
            cores=virtual.chip().host_cores,
            reference=statistics.median(loop for each in timed for _, loop in each.laps),
        )
        return Loaded(source, cost, lines, _parts(timed, batches))

    def _take(self, source: int) -> None:
        self.taken[source] += 1
        self.steady[source] += self.observer.step.steady

    def _next_batch(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        source = dataset = id(names.dataset_of(iterator))
        if workers := names.workers_of(iterator):
            ids = [each.pid for each in names.processes_of(iterator)]
            source, self.awaited = ids[0], self.awaited + 1
            self.processes |= dict.fromkeys(ids, source)
        batch = take(iterator)
        self.datasets[source] = dataset
        self.workers[source] = self.workers[dataset] = workers
        if xla_loaders.is_reading_ahead():
            self.read_ahead = source
        else:
            self._take(source)
        return batch

    def _next_on_device(self, take: Callable[..., Any], *arguments: Any) -> Any:
        if (batch := take(*arguments)) is not None:
            self._take(self.read_ahead)
        return batch

    def _get(self, get: Callable[[Any], Any], queue: Any) -> Any:
        if is_main_thread() and not loaders.is_waiting():
            self._take(id(queue))
        return get(queue)

    def _submit(
        self, submit: Callable[..., Any], pool: Any, task: Any, /, *arguments: Any, **keywords: Any
    ) -> Any:
        source = self.sources.setdefault(pool, hash(users_line(sys._getframe())))
        future = submit(pool, self.timer.timing(task, source), *arguments, **keywords)
        self.pools[future] = source, names.threads_of(pool)
        self.in_flight[source] += 1
        return future

    def _result(self, result: Callable[..., Any], future: Any, *rest: Any, **keywords: Any) -> Any:
        """No more of a pool's threads work than it has been given tasks."""
        if is_main_thread() and future in self.pools:
            pool, threads = self.pools.pop(future)
            most = self.workers.get(pool, 0) if self.steady[pool] else 0
            self.workers[pool] = max(most, min(threads, self.in_flight[pool]))
            self.in_flight[pool] -= 1
            self._take(pool)
        return result(future, *rest, **keywords)


def _parts(timed: list[Timed], batches: float) -> dict[str, CpuTime]:
    named = defaultdict(list)
    for each in timed:
        for number, lap in enumerate(each.laps):
            named[each.name and f"{each.name}.{number}"].append(lap)
    return {
        name: CpuTime(
            statistics.fmean(seconds for seconds, _ in own),
            statistics.fmean(reference for _, reference in own),
            batches * len(own) / len(timed),
        )
        for name, own in named.items()
    }


def _after_the_first(timed: Iterable[Timed]) -> list[Timed]:
    """A worker's first batch also fills its caches, and opens its files."""
    every = list(timed)
    first = {each.worker: each for each in reversed(every)}
    return [each for each in every if each is not first[each.worker]] or every

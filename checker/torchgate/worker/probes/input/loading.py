"""Counts the batches that the main thread takes from each source, and gives their cost."""

from __future__ import annotations

import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torchgate.estimate import waiting
from torchgate.model.baseline import InputCost
from torchgate.model.snapshot import CpuTime
from torchgate.trace.stacks import Frame
from torchgate.worker.probes.input.children import Children
from torchgate.worker.probes.input.queues import Queues
from torchgate.worker.probes.input.workers import BatchTimer, Timed, clock
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate import virtual
from torchgate.worker.torch_api import names, patches, xla_loaders


class Loaded(NamedTuple):
    source: int
    cost: InputCost
    lines: dict[Frame, float]
    parts: dict[str, CpuTime]


class Loading(Probe):
    """A source is a loader's first worker, the id of a dataset or a queue, or a user's line."""

    name = "input"
    serves_phases = True

    def start(self) -> None:
        path = os.path.join(self.observer.scratch, "batches")
        self.timer = BatchTimer(path, self.cleanup, self.observer.hints.reference)
        self.timer.listener = self.take
        self.queues = Queues(self.timer, self.cleanup)
        self.children = Children(self.timer, self.cleanup)
        # By source: the batches so far, those of the steady steps, and its workers if it says.
        self.taken: dict[int, float] = defaultdict(int)
        self.steady: dict[int, float] = defaultdict(int)
        self.workers: dict[int, int] = {}
        # The id of each loader's dataset.
        self.datasets: dict[int, int] = {}
        # How many batches the main thread has awaited from other processes.
        self.read_ahead = self.awaited = 0
        self.since = 0.0
        patches.XLA_NEXT_BATCH.wrap_on_import(self.cleanup, self._next_on_device)
        patches.NEXT_BATCH.wrap(self.cleanup, self._next_batch, from_dynamo=True)

    def start_steady(self) -> None:
        self.since = clock()

    def slowest(self, taken: Mapping[int, float], by_dataset: bool = False) -> Loaded | None:
        """Of the sources that workers prepare. With `by_dataset`, a loader's epochs are one."""
        same = self.datasets if by_dataset else {}
        every: dict[int, list[Timed]] = defaultdict(list)
        batches: dict[int, float] = defaultdict(float)

        def whole(part: int) -> int:
            source = self.timer.source_of(part)
            return same.get(source, source)

        def add(source: int, count: float, later: tuple[int, ...]) -> None:
            """With the earlier stages of its pipeline, which work beside it."""
            if source not in timed or source in later or source in self.queues.optional:
                return
            batches[source] += count
            needs: dict[int, float] = defaultdict(float)
            for part, items in (need for each in timed[source] for need in each.needs):
                needs[whole(part)] += items / len(timed[source])
            for earlier, items in needs.items():
                add(earlier, count * items, (*later, source))

        for each in self.timer.read():
            every[whole(each.source)].append(each)
        timed = {source: _typical(own, self.since) for source, own in every.items()}
        for source, count in taken.items():
            add(whole(source), count, ())
        found = (self.cost(source, timed[source], count) for source, count in batches.items())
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

    def take(self, source: int, batches: float = 1) -> None:
        self.taken[source] += batches
        self.steady[source] += batches * self.observer.step.steady

    def _next_batch(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        source = dataset = id(names.dataset_of(iterator))
        if workers := names.workers_of(iterator):
            ids = [each.pid for each in names.processes_of(iterator)]
            source, self.awaited = ids[0], self.awaited + 1
            self.timer.parts_of |= dict.fromkeys(ids, source)
        batch = take(iterator)
        self.datasets[source] = dataset
        self.workers[source] = self.workers[dataset] = workers
        if xla_loaders.is_reading_ahead():
            self.read_ahead = source
        else:
            self.take(source)
        return batch

    def _next_on_device(self, take: Callable[..., Any], *arguments: Any) -> Any:
        if (batch := take(*arguments)) is not None:
            self.take(self.read_ahead)
        return batch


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


def _typical(every: list[Timed], since: float) -> list[Timed]:
    """A worker's first batch also fills its caches. A pool may have done other work before."""
    first = {each.worker: each for each in reversed(every)}
    later = [each for each in every if each is not first[each.worker]] or every
    return [each for each in later if each.name or each.ended > since] or later

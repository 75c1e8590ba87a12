"""Adds up the host's own work for a step, and the time until the steady steps."""

from __future__ import annotations

import os
import statistics
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.estimate import host, waiting
from torchgate.model.baseline import InputCost
from torchgate.model.snapshot import Input, Location
from torchgate.model.summary import line_digest
from torchgate.trace.entries import HOST_WORK, Tally
from torchgate.trace.stacks import Frame, Stack, details
from torchgate.worker.lines import frames, made_loaders
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.input.native_calls import NativeCalls
from torchgate.worker.probes.input.workers import BatchTimer, Timed
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate import virtual
from torchgate.worker.torch_api import loaders, names, patches, xla_loaders
from torchgate.worker.torch_api.patching import never_compiled

MAX_LINES = 5


class HostWork(Probe):
    name = "input"
    needs = (Recorder, NativeCalls)

    def start(self) -> None:
        self.timer = BatchTimer(os.path.join(self.observer.scratch, "batches"), self.cleanup)
        # By the id of a dataset or a queue: its batches in the steady steps, its workers if they
        # are processes, and where its loader was made.
        self.taken: Counter[int] = Counter()
        self.workers: dict[int, int] = {}
        self.made = made_loaders.follow(self.cleanup)
        # The id of each seed's dataset.
        self.datasets: dict[int, int] = {}
        self.read_ahead = 0
        patches.XLA_NEXT_BATCH.wrap_on_import(self.cleanup, self._next_on_device)
        self.start_time = -time.thread_time()
        patches.NEXT_BATCH.wrap(self.cleanup, self._next_batch, from_dynamo=True)
        patches.QUEUE_GET.wrap(self.cleanup, never_compiled(self._get), from_dynamo=True)
        patches.INDUCTOR_COMPILE.wrap_if_present(self.cleanup, self._compile)

    def start_steady(self) -> None:
        self.started = self.start_time + time.thread_time()

    def finish(self, steps: int) -> Measured:
        calls = self.observer.probe(NativeCalls)
        cpu = _usual(calls.steps)
        slept = {stack: seconds / steps for stack, seconds in calls.slept.items()}
        by_line: dict[Frame, float] = defaultdict(float)
        for stack, seconds in (*cpu.items(), *slept.items()):
            self.observer.probe(Recorder).add(Tally(stack, HOST_WORK, round(seconds * 1e9)))
            for line in filter(None, stack[:1] or details(stack)[:1]):
                by_line[line] += seconds
        cost = InputCost(
            host=sum(cpu.values()),
            host_sleep=sum(slept.values()),
            cores=virtual.chip().host_cores,
            reference=statistics.median(calls.references),
            start=self.started + calls.slept_before,
        )
        batches: dict[int, list[Timed]] = defaultdict(list)
        for each in self.timer.read():
            batches[self.datasets.get(each.source, each.source)].append(each)
        loaded = {
            source: self._loading(cost, source, batches[source], steps)
            for source in self.taken
            if batches[source]
        }
        slowest = max(loaded, key=lambda each: waiting.loading_time(loaded[each][0]), default=0)
        cost, in_workers = loaded.get(slowest, (cost, {}))
        own, others = _longest(by_line), _longest(in_workers)
        lines = {line_digest(at): seconds for at, seconds in (own | others).items()}
        made = frames.locations(self.made.get(slowest, ()), 1)
        rounds = (replace(cost, lines=lines),)
        return Measured(input=Input(rounds, tuple(own), tuple(others), next(iter(made), None)))

    def _loading(
        self, cost: InputCost, source: int, timed: list[Timed], steps: int
    ) -> tuple[InputCost, dict[Frame, float]]:
        """A worker's first batch also fills its caches, and opens its files."""
        first = {each.worker: each for each in reversed(timed)}
        timed = [each for each in timed if each is not first[each.worker]] or timed
        batches = self.taken[source] / steps
        lines: dict[Frame, float] = defaultdict(float)
        for line, seconds in (line for each in timed for line in each.lines):
            lines[tuple(line)] += batches * seconds / len(timed)  # type: ignore[index]
        cpu = batches * statistics.fmean(each.cpu for each in timed)
        reference = statistics.median(each.reference for each in timed)
        own = replace(
            cost,
            loading=cpu,
            loading_sleep=batches * statistics.fmean(each.sleep for each in timed),
            workers=self.workers.get(source) or len(first),
            batches=batches,
        )
        is_limit = waiting.loading_time(own) > cost.host
        return replace(own, reference=reference) if is_limit else own, lines

    def _next_batch(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        batch, source = take(iterator), id(names.dataset_of(iterator))
        self.datasets[names.seed_of(iterator)] = source
        self.workers[source] = names.workers_of(iterator)
        if xla_loaders.is_reading_ahead():
            self.read_ahead = source
        elif self.observer.step.steady:
            self.taken[source] += 1
        return batch

    def _next_on_device(self, take: Callable[..., Any], *arguments: Any) -> Any:
        if (batch := take(*arguments)) is not None and self.observer.step.steady:
            self.taken[self.read_ahead] += 1
        return batch

    def _get(self, get: Callable[[Any], Any], queue: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and self.observer.step.steady and not loaders.is_waiting():
            self.taken[id(queue)] += 1
        return get(queue)

    def _compile(self, compile: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Inductor's time here depends on its caches."""
        began = time.thread_time()
        try:
            return compile(*arguments, **keywords)
        finally:
            is_main = threading.current_thread() is threading.main_thread()
            self.start_time += host.COMPILE - (time.thread_time() - began) * is_main


def _usual(steps: list[Counter[Stack]]) -> dict[Stack, float]:
    """Each line's median in the steps in which it took any time, spread over all steps."""
    found = {}
    for stack in {stack: None for step in steps for stack in step}:
        own = [step[stack] for step in steps if stack in step]
        found[stack] = statistics.median_low(own) * len(own) / len(steps)
    return found


def _longest(lines: Mapping[Frame, float]) -> dict[Location, float]:
    longest = sorted(lines, key=lambda each: -lines[each])[:MAX_LINES]
    least = sum(lines.values()) / 50
    return {frames.locate(each): lines[each] for each in longest if lines[each] > least}

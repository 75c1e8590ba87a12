"""Adds up the host's own work for a step, and the time until the steady steps."""

from __future__ import annotations

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.analysis.host_work import with_parts
from torchgate.estimate import host, waiting
from torchgate.model.baseline import InputCost
from torchgate.model.snapshot import CpuTime, Input, Location
from torchgate.model.summary import line_digest
from torchgate.trace.entries import HOST_WORK, Tally
from torchgate.trace.stacks import Frame, Stack, details
from torchgate.worker.lines import frames, made_loaders
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.input.full_collections import FullCollections
from torchgate.worker.probes.input.loading import Loading
from torchgate.worker.probes.input.native_calls import NativeCalls
from torchgate.worker.probes.input.pools import Pools
from torchgate.worker.probes.input.without_workers import WithoutWorkers
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate import virtual
from torchgate.worker.torch_api import patches

MAX_LINES = 5
IN_EVERY_PASS = Loading, Pools, WithoutWorkers, FullCollections


class HostWork(Probe):
    name = "input"
    needs = (Recorder, NativeCalls, Loading, WithoutWorkers)

    def start(self) -> None:
        self.loading = self.observer.probe(Loading)
        self.made = made_loaders.follow(self.cleanup)
        self.start_time = -time.thread_time()
        patches.INDUCTOR_COMPILE.wrap_if_present(self.cleanup, self._compile)

    def start_steady(self) -> None:
        self.started = self.start_time + time.thread_time()

    def finish(self, steps: int) -> Measured:
        calls = self.observer.probe(NativeCalls)
        cpu = _usual(calls.steps)
        slept = {stack: seconds / steps for stack, seconds in calls.slept.items()}
        by_line: dict[Frame, float] = defaultdict(float)
        for stack, seconds in (*cpu.items(), *slept.items()):
            self._tally(stack, seconds)
            for line in filter(None, stack[:1] or details(stack)[:1]):
                by_line[line] += seconds
        cost = InputCost(
            host=sum(cpu.values()),
            host_sleep=sum(slept.values()),
            cores=virtual.chip().host_cores,
            reference=statistics.median(calls.references),
            start=self.started + calls.slept_before,
        )
        parts = {"calls": CpuTime(cost.host, cost.reference)}
        taken = {source: count / steps for source, count in self.loading.steady.items() if count}
        cost, source = self._with_own_loaders(cost, by_line, parts, taken)
        loaded, in_workers = self.loading.slowest(taken, by_dataset=True), dict[Frame, float]()
        if loaded and (not source or waiting.loading_time(loaded.cost) > cost.host):
            source, theirs, in_workers, batches = loaded
            parts |= {name: replace(each, in_workers=True) for name, each in batches.items()}
            fields = "loading_sleep", "workers", "batches"
            cost = replace(cost, **{name: getattr(theirs, name) for name in fields})
        own, others = longest(by_line), longest(in_workers)
        lines = {line_digest(at): seconds for at, seconds in (own | others).items()}
        cost = with_parts(replace(cost, lines=lines), parts.values())
        made = next(iter(frames.locations(self.made.get(source, ()), 1)), None)
        return Measured(input=Input(cost, 1, parts, tuple(own), tuple(others), made))

    def _tally(self, stack: Stack, seconds: float) -> None:
        self.observer.probe(Recorder).add(Tally(stack, HOST_WORK, round(seconds * 1e9)))

    def _with_own_loaders(
        self,
        cost: InputCost,
        by_line: dict[Frame, float],
        parts: dict[str, CpuTime],
        taken: Mapping[int, float],
    ) -> tuple[InputCost, int]:
        """Adds the loaders without workers. Also returns one that has most of the work, or 0."""
        own, seconds = self.observer.probe(WithoutWorkers), dict[int, float]()
        for source, timed in own.timed.items():
            _, theirs, lines, batches = self.loading.cost(source, timed, taken.get(source, 0))
            parts |= batches
            seconds[source] = theirs.loading + theirs.loading_sleep
            self._tally(own.taken_at[source], seconds[source])
            for line in lines:
                by_line[line] += lines[line]
            host, sleep = cost.host + theirs.loading, cost.host_sleep + theirs.loading_sleep
            cost = replace(cost, host=host, host_sleep=sleep)
        half = (cost.host + cost.host_sleep) / 2
        source = next((each for each in seconds if seconds[each] > half), 0)
        return replace(cost, batches=taken.get(source, 0)), source

    def _compile(self, compile: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Inductor's time here depends on its caches."""
        began = time.thread_time()
        try:
            return compile(*arguments, **keywords)
        finally:
            self.start_time += host.COMPILE - (time.thread_time() - began) * frames.is_main_thread()


def _usual(steps: list[Counter[Stack]]) -> dict[Stack, float]:
    """Each line's median in the steps in which it took any time, spread over all steps."""
    found = {}
    for stack in {stack: None for step in steps for stack in step}:
        own = [step[stack] for step in steps if stack in step]
        found[stack] = statistics.median_low(own) * len(own) / len(steps)
    return found


def longest(lines: Mapping[Frame, float]) -> dict[Location, float]:
    longest = sorted(lines, key=lambda each: -lines[each])[:MAX_LINES]
    least = sum(lines.values()) / 50
    return {frames.locate(each): lines[each] for each in longest if lines[each] > least}

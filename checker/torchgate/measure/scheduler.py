"""Measures a set of workloads: counts first, then pairs, further timing rounds and instructions."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

from torchgate.judge.workload import base_can_excuse
from torchgate.measure.base.base_suite import BaseSuite, failed
from torchgate.measure.base.cache import TraceCache
from torchgate.measure.counting import Counting
from torchgate.measure.options import Options
from torchgate.measure.timing import callgrind, pairing
from torchgate.measure.timing.budget import Budget, sampling_time
from torchgate.measure.timing.pairing import TimedWorkload, TimingError
from torchgate.measure.workers import passes, rounds
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import WorkerError
from torchgate.measure.workers.progress import Progress
from torchgate.measure.workers.reads import Reads
from torchgate.model import stats
from torchgate.model.baseline import Baseline, Key
from torchgate.model.policy import Policy
from torchgate.model.snapshot import Base, Failure, Result
from torchgate.model.units import plural
from torchgate.model.workload import Workload
from torchgate.rules import input_times, times

# Each such pair costs two start-ups of torch, which no workload's budget covers.
MAX_RESTARTED_PAIRS = 18
# Slow phases last for seconds, so a suspect's rounds are spread out.
ROUND_SPACING = 1.0


@dataclass
class Scheduler:
    """The baselines and the policy tell which timings are in doubt, and so worth more time."""

    head: Launcher
    options: Options
    scratch: str
    baselines: Mapping[Key, Baseline]
    policy: Policy
    progress: Progress = field(default_factory=Progress)
    base: BaseSuite | None = None
    to_store: bool = False
    # With --watch: where to note the files that each workload reads.
    reads: Mapping[Key, Reads] = field(default_factory=dict)
    family: int = 1
    cache: TraceCache | None = None
    on_result: Callable[[], None] = lambda: None
    results: dict[Key, Result] = field(default_factory=dict)
    # The user's modules that each workload imported.
    modules: dict[Key, tuple[str, ...]] = field(default_factory=dict)
    # Each workload's phases that are still to come.
    unfinished: set[tuple[Key, str]] = field(default_factory=set)

    @property
    def counterparts(self) -> dict[Key, Workload]:
        return self.base.counterparts if self.base else {}

    def so_far(self) -> list[Result]:
        """The results, in which a workload that still lacks a phase is an error."""
        waiting = {key for key, _ in self.unfinished}
        interrupted = Failure("was not measured in full, since the run was interrupted")
        return [
            replace(result, error=result.error or interrupted) if key in waiting else result
            for key, result in self.results.items()
        ]

    def run(self, workloads: Mapping[Key, Workload]) -> None:
        for key, workload in workloads.items():
            self.results[key] = passes.blank(self.head, workload, key[0])
            is_timed = workload.timing and self.options.timing
            phases = {
                "counts": True,
                "timing": is_timed,
                "pairs": is_timed and self.base,
                "instructions": workload.instructions,
            }
            self.unfinished |= {(key, phase) for phase, wanted in phases.items() if wanted}
        counting = Counting(
            self.head,
            self.base,
            self.options,
            self.scratch,
            self.baselines,
            self.progress,
            workloads,
            self.reads,
            self.policy,
            self.cache,
        )
        self.modules = counting.modules
        for key, result in counting.run():
            base = result.base and replace(result.base, family=self.family)
            self.results[key] = replace(result, base=base)
            self.unfinished.remove((key, "counts"))
            self.on_result()
        self._confirm_input(workloads)
        timed = {
            key: each for key, each in workloads.items() if each.timing and self.options.timing
        }
        self._time(timed)
        self._pair(timed)
        self._confirm(timed)
        self._instructions({key: each for key, each in workloads.items() if each.instructions})

    def _confirm_input(self, workloads: Mapping[Key, Workload]) -> None:
        """The workloads and their two sides take turns, so that a slow spell spoils few rounds."""
        again = partial(passes.with_another_input, options=self.options, scratch=self.scratch)
        for _, (key, workload) in product(range(input_times.MAX_ROUNDS), workloads.items()):
            if not self._wants(input_times.wants_round, key, self.to_store):
                continue
            with self.progress.doing(f"{key[1]} ({key[0]})", "measuring the input again"):
                result = again(self.head, workload, self.results[key])
                base = result.base
                if self.base and base and base.result and base.result.input:
                    other = again(self.base.launcher, self.counterparts[key], base.result)
                    result = replace(result, base=replace(base, result=other))
            self.results[key] = result

    def _is_stored(self, key: Key) -> bool:
        """Otherwise pairs time it, and there is no stored figure to compare with or to write."""
        stored = key in self.baselines and self.baselines[key].timing
        return bool(stored or self.to_store or not self.base)

    def _time(self, workloads: Mapping[Key, Workload]) -> None:
        """The first round of each."""
        for key, workload in workloads.items():
            result = self.results[key]
            if self._is_stored(key) and not result.error:
                self._one_round(key, workload)
            self.unfinished.discard((key, "timing"))

    def _one_round(self, key: Key, workload: Workload) -> None:
        with self.progress.doing(f"{key[1]} ({key[0]})", "timing"):
            self.results[key] = rounds.with_another_round(
                self.head, workload, self.results[key], self.options
            )

    def _pair(self, workloads: Mapping[Key, Workload]) -> None:
        """Take one pair for each undecided workload in turn, which spreads its pairs in time."""
        if not self.base:
            return
        budget = Budget(self.options.budget)
        restart = not self.base.launcher.shares_interpreter
        number = 0
        while not (restart and number == MAX_RESTARTED_PAIRS):
            undecided = [
                key
                for key in workloads
                if key in self.counterparts
                # Fewer pairs than the first look's could not fail even a gross slowdown.
                and (number < stats.LOOKS[0] or budget.is_left(key))
                and self._wants(times.wants_pair, key)
            ]
            if not undecided:
                break
            self.progress.say(f"pair {number + 1}: {plural(len(undecided), 'workload')}")
            with ExitStack() as cleanup:
                launchers = [self.base.launcher, self.head]
                if restart:
                    # Every start of an interpreter has a bias of its own, which forks inherit.
                    fresh = (
                        launcher.like(replace(launcher.python, probes=False))
                        for launcher in launchers
                    )
                    launchers = [cleanup.enter_context(launcher) for launcher in fresh]
                for key in undecided:
                    base = TimedWorkload("base", launchers[0], self.counterparts[key])
                    head = TimedWorkload("head", launchers[1], workloads[key])
                    label = f"{key[1]} ({key[0]})"
                    with budget.running(key), self.progress.doing(label, f"pair {number + 1}"):
                        budget.sampled[key] += self._one_pair(key, base, head, number)
            number += 1
            self.on_result()
        self.unfinished -= {(key, "pairs") for key in workloads}

    def _one_pair(self, key: Key, base: TimedWorkload, head: TimedWorkload, number: int) -> float:
        result = self.results[key]
        assert result.base
        is_precise = partial(times.is_precise, result, self.policy.settings(key[1]))
        try:
            pair, seconds = pairing.measure_pair(
                base, head, number, key[0], self.options, is_precise
            )
        except TimingError as error:
            del self.counterparts[key]
            if error.name == "head" or error.failure.kind == "tpu-stayed-busy":
                self.results[key] = replace(result, error=rounds.while_timing(error.failure))
            else:
                self._lose_base(key, error.failure)
            return 0
        self.results[key] = replace(
            result, base=replace(result.base, pairs=(*result.base.pairs, pair))
        )
        return seconds

    def _lose_base(self, key: Key, failure: Failure) -> None:
        result = self.results[key]
        assert result.base
        self.results[key] = replace(result, base=failed(Base(result.base.label), failure))

    def _confirm(self, workloads: Mapping[Key, Workload]) -> None:
        budget = Budget(self.options.budget)
        began = time.monotonic()
        while doubtful := [key for key in workloads if budget.is_left(key) and self._in_doubt(key)]:
            self.progress.say(f"timing again: {plural(len(doubtful), 'workload')}")
            if any(times.stored_entry(self.results[k], self.baselines.get(k)) for k in doubtful):
                time.sleep(max(0, began + ROUND_SPACING - time.monotonic()))
            began = time.monotonic()
            for key in doubtful:
                with budget.running(key):
                    self._one_round(key, workloads[key])
                if timing := self.results[key].timing:
                    budget.sampled[key] += sampling_time(timing.rounds[-1].samples)

    def _in_doubt(self, key: Key) -> bool:
        result = self.results[key]
        baseline, settings = self.baselines.get(key), self.policy.settings(key[1])
        # A watcher takes only the rounds that can change the verdict.
        if self.reads and not times.may_be_slower(result, baseline, settings):
            return False
        paired = times.paired(result, baseline, settings)
        if paired and not self.to_store and base_can_excuse(result, baseline):
            # A slower stored time matters only if the change adds to it and passes on its own.
            stored = times.stored(result, baseline, settings)
            if paired.state in ("slower", "accepted") or not times.adds_time(paired, stored):
                return False
        return self._wants(times.wants_round, key, self.to_store)

    def _wants(self, question: Callable[..., bool], key: Key, *more: object) -> bool:
        result, settings = self.results[key], self.policy.settings(key[1])
        return not result.error and question(result, self.baselines.get(key), settings, *more)

    def _instructions(self, workloads: Mapping[Key, Workload]) -> None:
        pending = {key: self.results[key] for key in workloads if not self.results[key].error}
        with ExitStack() as cleanup:
            head = cleanup.enter_context(
                self.head.like(callgrind.under_callgrind(self.head.python, self.scratch))
            )
            other = self.base.launcher if self.base else self.head
            base = cleanup.enter_context(
                other.like(callgrind.under_callgrind(other.python, self.scratch), head)
            )
            for key, result in pending.items():
                self.progress.say(f"counting instructions: {key[1]} ({key[0]})")
                try:
                    with self.progress.doing(f"{key[1]} ({key[0]})", "counting instructions"):
                        counted = callgrind.count(head, workloads[key], self.scratch)
                except WorkerError as error:
                    self.results[key] = replace(result, error=error.failure)
                    continue
                self.results[key] = replace(result, instructions=counted)
                if key in self.counterparts:
                    self._base_instructions(key, base)
                self.unfinished.discard((key, "instructions"))

    def _base_instructions(self, key: Key, launcher: Launcher) -> None:
        result = self.results[key]
        assert result.base and result.base.result
        try:
            counted = callgrind.count(launcher, self.counterparts[key], self.scratch)
        except WorkerError as error:
            base = failed(result.base, error.failure)
        else:
            base = replace(result.base, result=replace(result.base.result, instructions=counted))
        self.results[key] = replace(result, base=base)

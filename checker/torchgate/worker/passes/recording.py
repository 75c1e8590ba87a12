"""One start of a workload: its watched steps, then the search for phases, then a look ahead."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Protocol

from torchgate.model.counts import FROM_METRICS
from torchgate.model.messages import Hints, Pass, Record, Recording
from torchgate.model.snapshot import Result
from torchgate.model.targets import TPU_DEVICES, without_variant
from torchgate.model.workload import TRACE_SLOWDOWN, Workload
from torchgate.trace import op_names
from torchgate.trace.entries import Op
from torchgate.worker.backends import Backend
from torchgate.worker.errors import UserError
from torchgate.worker.lines import executed, following, rank_tests
from torchgate.worker.lines.comparisons import compares_a_counter
from torchgate.worker.lines.remainders import conditions_in
from torchgate.worker.passes import conditions, timing
from torchgate.worker.passes.observer import Observer
from torchgate.worker.passes.phases.search import Search
from torchgate.worker.passes.phases.tracer import Stop
from torchgate.worker.passes.stepping import Halted, Plan, Runner, Steps
from torchgate.worker.probes.common.dynamo import DynamoSignals
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.common.step_clock import StepClock
from torchgate.worker.process import checkout, environment
from torchgate.worker.simulate import absent_ranks, fixes, notes, steady_clock, turns
from torchgate.worker.torch_api import names

MAX_STEPS_AHEAD = 1000
MAX_OTHER_RANKS = 3
# A script that runs on may go into anything, such as a long evaluation.
LOOK_AHEAD_TIMEOUT = 5.0


class Loops(Protocol):
    def has_passed(self, step: int) -> bool: ...

    def to_skip(self, step: int) -> tuple[str, int] | None: ...

    def described(self, result: Result, workload: Workload) -> Result: ...


def record(
    request: Record, backend: Backend, run: Runner, report: Callable[..., None], loops: Loops | None
) -> Recording:
    """`report` gets the recording after each stage, so that nothing later can lose it."""
    workload = request.workload
    if request.hints.repeats > 1:
        workload = replace(workload, steps=1)
    samples = workload.samples if isinstance(workload.samples, str) else ""
    hints = replace(request.hints, shapes_only=workload.shapes_only, samples=samples)
    with conditions.of(workload), ExitStack() as cleanup:
        following.pause_while_compiling(cleanup)
        observer = Observer(
            backend, request.purpose, workload.watched_warmup, hints, request.folder
        )
        cleanup.enter_context(observer)
        if clock := observer.find(StepClock):
            steady_clock.follow(clock.seconds)
        if request.purpose is Pass.TRACE:
            cleanup.enter_context(executed.watching())
        start = _Start(replace(request, workload=workload), observer, report, loops, cleanup)
        with suppress(Stop):
            run(backend.handle, start.plan())
        start.end_search()
        return start.described()


class _Start:
    def __init__(
        self,
        request: Record,
        observer: Observer,
        report: Callable[..., None],
        loops: Loops | None,
        cleanup: ExitStack,
    ) -> None:
        self.request, self.workload, self.observer = request, request.workload, observer
        self.report, self.loops, self.cleanup = report, loops, cleanup
        self.recording = Recording(Result("", ""))
        self.search: Search | None = None
        if self.workload.script:  # Its first step cannot be told from its set-up.
            self._start_search()

    def plan(self) -> Plan[None]:
        workload, observer = self.workload, self.observer
        if not workload.script and _tests_a_counter():
            self._start_search()
        turns.wait_for_others()
        observer.backend.settle()
        observer.start()
        for _ in range(workload.watched_warmup + workload.steps):
            yield from self._watched_step()
            self.report(Recording(observer.so_far()))
        try:
            with observer.extra_steps():
                while observer.wants_step():
                    yield from self._watched_step()
        except Halted:
            return self._end_steps()
        self._end_steps()
        deadline = time.monotonic() + self.request.look_ahead
        with suppress(Halted):
            while self.search and self.search.wants_step():
                yield Steps(1, observer.backend.sync)
                steady_clock.step_ended()
            self.end_search()
            for _ in range(MAX_STEPS_AHEAD if self.loops and not workload.loop else 0):
                last = workload.warmup + workload.steps - 1
                if time.monotonic() >= deadline or (self.loops and self.loops.has_passed(last)):
                    break
                yield Steps(1)

    def described(self) -> Recording:
        result = self.recording.result
        own = self.loops.described(result, self.workload) if self.loops else result
        return replace(self.recording, result=own)

    def end_search(self) -> None:
        search, self.search = self.search, None
        if search is None:
            return
        phases, busy = search.finish()
        if search.is_clean or self.request.search == "always":
            if search.error:
                raise search.error
            self.observer.backend.verify()
            self.observer.probe(Recorder).write()
            result = replace(self.recording.result, phases=phases)
            self.recording = replace(self.recording, result=result, busy_steps=busy)
        self.report(self.described(), LOOK_AHEAD_TIMEOUT)

    def _start_search(self) -> None:
        if self.request.search != "no" and self.observer.find(Recorder):
            self.search = Search(self.workload, self.observer, self._loop_ended, self.cleanup)

    def _loop_ended(self) -> None:
        """What follows the loop may take any time."""
        if self.recording.is_counted:
            with suppress(UserError):  # The reply then lacks the phases.
                self.end_search()
            if not self.request.look_ahead:
                raise Stop

    def _watched_step(self) -> Plan[None]:
        observer, kept = self.observer, list[object]()
        if self.search:
            self.search.wants_step()
        # Garbage is collected at one fixed point, since a tensor in it would be a graph output.
        gc.disable()
        try:
            observer.begin(sys._getframe() if self.workload.script else None)
            yield Steps(1, kept=kept)
            observer.returned()
            with following.Unwatched():
                turns.wait_for_others()
                gc.collect()
                observer.before_sync()
                observer.backend.settle()
                kept.clear()  # XLA never computes a value that nothing refers to at the sync.
                observer.end()
                steady_clock.step_ended()
        finally:
            gc.enable()

    def _other_ranks(self, search: Search) -> tuple[int, ...]:
        """Those that the program singles out, and a pipeline's middle and last stages."""
        size = self.workload.ranks or (
            self.observer.backend.rank().count if self.workload.chip else 1
        )
        if size == 1:
            return ()
        own = rank_tests.singled_out(search.tracer.ran)
        ops = (each for each in search.trace.entries if isinstance(each, Op))
        if any(each.call.name in (op_names.FAKE_SEND, *op_names.FAKE_RECEIVES) for each in ops):
            own |= {rank_tests.LAST, size // 2}
        others = {each % size for each in own if each < size} - {0}
        return tuple(sorted(others)[-MAX_OTHER_RANKS:])

    def _end_steps(self) -> None:
        with following.Unwatched():
            self.recording = replace(_recording(self.request, self.observer), fixed=fixes.edits())
            if recorder := self.observer.find(Recorder):
                if self.workload.device == "xla" and self.workload.chip:
                    recorder.trace.ranks = self.observer.backend.rank().count
                recorder.write(with_lines=True)
            self.observer.end_steps()
            if self.search:
                others, sent = self._other_ranks(self.search), tuple(absent_ranks.sent)
                self.recording = replace(self.recording, other_ranks=others, sent=sent)
                if self.loops and not self.workload.loop:
                    last = self.workload.warmup + self.workload.steps - 1
                    self.recording = replace(self.recording, to_skip=self.loops.to_skip(last))
                self.search.take_over(self.recording.hints.python_calls)
            searching = TRACE_SLOWDOWN * self.workload.timeout
            self.report(self.described(), searching if self.search else LOOK_AHEAD_TIMEOUT)
        timing.silence()


def _tests_a_counter() -> bool:
    root = checkout.entered().root
    files = [os.path.join(root, file) for file in checkout.own_modules()]
    return any(conditions_in(file) or compares_a_counter(file) for file in files)


def _recording(request: Record, observer: Observer) -> Recording:
    workload, backend = request.workload, observer.backend
    observer.stop()
    checkout.verify()
    backend.verify()
    if backend.target() != without_variant(request.target):
        raise UserError(
            f"ran on {backend.target()}, not on {request.target}",
            "Set PJRT_DEVICE in the environment or in the workload's env, not in its code.",
        )
    described = environment.describe(*backend.identity(), indirect=not workload.pytest)
    empty = Result(
        workload.name, request.target, environment=described, shapes_only=workload.shapes_only
    )
    result = observer.finish(empty)
    result = replace(result, notes=notes.taken() + result.notes)
    hints = request.hints if request.hints.counted else _hints(result, observer)
    passes = backend.trace_passes(hints) if request.purpose is Pass.COUNT else ()
    return Recording(
        *(result, True, hints),
        tuple((e, tuple(f for p in backend.probes(e, hints) for f in p.figures)) for e in passes),
        checkout.own_modules(),
        tuple(module for module in names.SLOW_IMPORTS if module in sys.modules),
        checkout.installed(),
        bool(workload.script) or _tests_a_counter(),
    )


def _hints(result: Result, observer: Observer) -> Hints:
    counts, dynamo = result.steady.counts, observer.find(DynamoSignals)
    moved = [name for name in FROM_METRICS if name != "compiles" and any(counts.get(name, ()))]
    compiles = enumerate(counts.get("compiles", ()), result.warmup.steps)
    hints = Hints(
        counted=True,
        compiled=observer.device in TPU_DEVICES and (dynamo is None or dynamo.frames > 0),
        moved=(*moved, *result.steady.fallback_ops),
        compiling_steps=tuple(n for n, c in compiles if c),
        python_calls=result.cost.get("python_calls", 0),
    )
    if any(len(set(each)) > 1 for each in counts.values()):
        return hints
    for probe in list(observer.running.values()):
        hints = probe.hint(hints)
    return hints

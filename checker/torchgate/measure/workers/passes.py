"""Runs the passes of one workload with one Python and one checkout.

These need another start than the first:

- Counting, on XLA and TorchTPU: Following ops from Python can change the graphs, so the counters
  come from a run without it.
- A compiled step's graphs, on those devices: `torch.compile` hides the step's lines there, so it is
  traced with the compiler on and off. If a phase falls among its steady steps, they are measured
  again.
- The search for phases: Only if the workload may really write, since the search runs the code that
  saves, or if its loop ended or raised before the search was done.
- Counting without a trace: Only after an error or a timeout under tracing, to learn whether tracing
  caused it.
- A run with no limit on memory: Only if a virtual chip ran out.
- A start with the job's ranks: Only if a launcher or the script starts ranks. The first start ends
  as soon as it shows how many.
- Timing: Recording would change the time.
"""

from __future__ import annotations

import linecache
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from torchgate.analysis import host_work, results
from torchgate.analysis.results import TRACE
from torchgate.measure.options import Options
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import Echo, Worker, WorkerError
from torchgate.measure.workers.reads import Reads
from torchgate.model import later_loops, other_ranks
from torchgate.model.chips import PRICES
from torchgate.model.messages import TRACE_FILE, Hints, Pass, Record, Recording
from torchgate.model.passes import combined, narrowed
from torchgate.model.phases import SEARCH, SEARCH_REVISION, with_ordinary_steps
from torchgate.model.snapshot import Failure, Input, Location, Phases, Result
from torchgate.model.targets import TPU_DEVICES, is_host, runs_on_the_cpu
from torchgate.model.workload import (
    LAUNCH,
    LAUNCH_REVISION,
    RANKS,
    RANKS_REVISION,
    TRACE_SLOWDOWN,
    Workload,
)
from torchgate.trace import files
from torchgate.trace.trace import Trace

LOOK_AHEAD_SECONDS = 1.0
MAX_LATER_LOOPS = 3
OTHER_RANK_SECONDS = 30.0
# With so many steady steps, the search takes over as soon as it has learnt the loop.
SEARCH_STEPS = 2


def blank(launcher: Launcher, workload: Workload, target: str) -> Result:
    path = str(launcher.checkout.root / workload.file)
    linecache.checkcache(path)
    at = Location(
        workload.file, workload.line, source=linecache.getline(path, workload.line).strip()
    )
    return Result(workload.name, target, at, "pytest" if workload.pytest else "workload")


@dataclass
class Listener:
    """Hears of a workload while it is measured."""

    echo: Echo | None = None
    doing: Callable[[str], None] = lambda what: None
    # The user's modules that it imported.
    modules: tuple[str, ...] = ()
    # The file of each module that came from outside the checkout.
    installed: dict[str, str] = field(default_factory=dict)
    reads: Reads | None = None
    # What its result was analysed from.
    recorded: tuple[Result, Trace] | None = None
    other_ranks: tuple[int, ...] = ()
    sent: tuple[str, ...] = ()
    to_skip: tuple[str, int] | None = None
    fixed: dict[str, tuple[Location, ...]] = field(default_factory=dict)


def measure(
    launcher: Launcher,
    workload: Workload,
    target: str,
    options: Options,
    scratch: str,
    listener: Listener,
) -> Result:
    """As the first rank, then as each that may do other work, and then from each later loop."""
    began = time.monotonic()
    result = _one_rank(launcher, workload, target, options, scratch, listener)
    if result.error or not (listener.other_ranks or listener.to_skip):
        return result
    listener.recorded, others = None, {}
    # It may wait for something that only the first start does, such as writing a file.
    timeout = min(workload.timeout, OTHER_RANK_SECONDS + 3 * (time.monotonic() - began))
    workload = replace(workload, writes=(), timeout=timeout)
    for rank in listener.other_ranks:
        listener.doing(f"as rank {rank}")
        other = replace(workload, rank=rank, received=listener.sent)
        others[rank] = _one_rank(launcher, other, target, options, scratch, Listener())
    if others:
        result = other_ranks.joined(result, others, size(launcher.launched(workload)))
    heard = listener
    while heard.to_skip and len(workload.skipped) < MAX_LATER_LOOPS:
        listener.doing("from its next loop")
        workload = replace(workload, skipped=(*workload.skipped, heard.to_skip))
        later = _one_rank(launcher, workload, target, options, scratch, heard := Listener())
        result = later_loops.joined(result, later)
    return result


def size(workload: Workload) -> int:
    return workload.ranks or (workload.chip.tpu.chips if workload.chip and workload.chip.tpu else 1)


def _one_rank(
    launcher: Launcher,
    workload: Workload,
    target: str,
    options: Options,
    scratch: str,
    listener: Listener,
) -> Result:
    empty = blank(launcher, workload, target)
    try:
        if not (is_host(target) or workload.chip):
            launcher.platform(workload.device, workload.env)
        result, trace = _Starts(launcher, target, options, scratch, listener).record(workload)
    except _Ended as ended:
        seen = results.so_far(ended.so_far, ended.trace, workload)
        empty = replace(empty, warmup=seen.warmup, steady=seen.steady, sites=seen.sites)
        return replace(empty, error=_explained(ended.failure, workload))
    except WorkerError as error:
        return replace(empty, error=error.failure)
    result = replace(result, at=empty.at, origin=empty.origin)
    if workload.script and workload.device == "xla":
        result = replace(result, methods=result.methods | {LAUNCH: LAUNCH_REVISION})
    if size(launcher.launched(workload)) > 1:
        result = replace(result, methods=result.methods | {RANKS: RANKS_REVISION})
    if workload.chip:
        result = replace(result, methods=result.methods | {PRICES: workload.chip.digest})
    if result.phases:
        result = replace(result, methods=result.methods | {SEARCH: SEARCH_REVISION})
    listener.recorded = result, trace
    return host_work.with_periodic(results.analysed(result, trace, workload))


def with_steps_of(result: Result, workload: Workload) -> Workload:
    """With the steady steps that were found to hold no phase."""
    warmup = result.warmup.steps + bool(workload.script)
    return replace(workload, warmup=warmup, steps=result.steady.steps)


def with_another_input(
    launcher: Launcher, workload: Workload, result: Result, options: Options, scratch: str
) -> Result:
    """Measures the host's work in one more process. If that fails, the result stays as it is."""
    assert result.input
    steady = with_steps_of(result, workload)
    steady = replace(steady, unlimited_memory=True, rank=result.slowest_rank)
    starts = _Starts(launcher, result.target, options, scratch, Listener())
    fastest = min((each.reference for each in result.input.parts.values()), default=0)
    found = starts.input(steady, fastest)
    return host_work.with_round(result, found) if found else result


@dataclass
class _Ended(Exception):
    """A start that failed, with what it had seen by then."""

    failure: Failure
    so_far: Result
    trace: Trace


@dataclass
class _Starts:
    launcher: Launcher
    target: str
    options: Options
    scratch: str
    listener: Listener

    def record(self, workload: Workload) -> tuple[Result, Trace]:
        """Steady steps that turn out to hold a phase are narrowed to a run without one."""
        searches = bool(self.options.trace and workload.phase_budget) and not workload.pytest
        # The search runs the code that saves, so all of its writes must be private.
        in_place = searches and workload.is_sandboxed and not workload.writes
        try:
            first, trace = self._steps(workload, in_place)
        except _Ended as ended:
            if ended.failure.kind != "chip-full":
                raise
            return self.record(replace(workload, unlimited_memory=True))
        result, busy = first.result, first.busy_steps
        if not searches:
            lost = {SEARCH: TRACE} if workload.phase_budget and not workload.pytest else {}
            return replace(result, unmeasured=result.unmeasured | lost), trace
        if result.phases is None:
            result, busy = self._search(workload, first)
        ordinary = with_ordinary_steps(workload, busy)
        steady = range(ordinary.watched_warmup, ordinary.watched_warmup + ordinary.steps)
        if ordinary == workload:
            return result, trace
        if workload.device not in TPU_DEVICES and steady.stop <= trace.steady.stop:
            if result.phases and any(each.phase for each in result.phases.host):
                # The input of all the steps holds the phase's too.
                result = replace(result, input=self.input(ordinary) or result.input)
            return narrowed(result, steady), replace(trace, steady=steady)
        again, own = self._steps(ordinary, in_place=False)
        return replace(
            again.result, phases=results.with_phases(result, trace, workload).phases
        ), own

    def input(self, workload: Workload, reference: float = 0) -> Input | None:
        hints = Hints(counted=True, reference=reference)
        with suppress(_Ended):
            return self.start(workload, Pass.COUNT, hints, "no")[0].result.input
        return None

    def _steps(self, workload: Workload, in_place: bool) -> tuple[Recording, Trace]:
        """With `in_place`, the pass that traces also searches for phases."""
        search: Literal["no", "if-clean"] = "if-clean" if in_place else "no"
        traced_failure = None
        if self.options.trace and workload.device not in TPU_DEVICES:
            try:
                return self._first(workload, Pass.TRACE, search)
            except _Ended as ended:
                # Tracing in Python may be the cause, and any tracing takes time.
                causes = ("timed-out",) if workload.chip else ("timed-out", "raised", "crashed")
                if ended.failure.kind not in causes:
                    raise
                traced_failure = ended
        try:
            first, trace = self._first(workload, Pass.COUNT, "no")
        except _Ended as ended:
            raise (
                traced_failure if traced_failure and traced_failure.trace.steady else ended
            ) from None
        result, busy = first.result, first.busy_steps
        for purpose, figures in first.to_follow:
            if not self.options.trace:
                result = _untraced(result, figures, "--no-trace was given")
                result = replace(result, skipped=(TRACE,))
                continue
            self.listener.doing("tracing")
            try:
                own = search if purpose is Pass.TRACE else "no"
                later, whole = self.start(workload, purpose, first.hints, own)
            except _Ended as ended:
                if self.listener.echo:
                    self.listener.echo(ended.failure.detail)
                reason = f"under tracing, the workload {ended.failure.message}"
                result = _untraced(result, figures, reason)
            else:
                whole.lines.include(trace.lines)
                trace, busy = (
                    replace(whole, sources=trace.sources | whole.sources),
                    later.busy_steps,
                )
                result = replace(combined(result, later.result), phases=later.result.phases)
        return replace(first, result=result, busy_steps=busy), trace

    def _first(
        self, workload: Workload, purpose: Pass, search: Literal["no", "if-clean"]
    ) -> tuple[Recording, Trace]:
        listener, checkout = self.listener, self.launcher.checkout
        listener.doing("tracing" if purpose is Pass.TRACE else "counting")
        first, trace = self.start(workload, purpose, Hints(), search)
        listener.modules, listener.installed = first.modules, first.installed
        if listener.reads:
            listener.reads.add(str(checkout.root / e) for e in first.modules if not checkout.other)
            listener.reads.add_libraries(first.installed.values())
        imports = tuple(f"import {module}" for module in first.ahead)
        self.launcher.ahead[workload.name, workload.device] = imports
        return first, trace

    def _search(self, workload: Workload, first: Recording) -> tuple[Result, tuple[int, ...]]:
        """In a start of its own. Also returns the steps in which a phase falls."""
        result = first.result
        if not first.may_have_phases:
            return replace(result, phases=Phases()), ()
        self.listener.doing("looking for periodic work")
        own = replace(workload, writes=(), steps=min(workload.steps, SEARCH_STEPS))
        try:
            found, trace = self.start(own, Pass.TRACE, first.hints, "always")
        except _Ended as ended:
            failure = ended.failure
            reason = f"as it ran on, the workload {failure.message}. {failure.advice}".rstrip(". ")
            # This machine cannot keep its writes private, or hold its checkpoint.
            is_refused = failure.kind in ("permission-denied", "unprotected", "host-full")
            # Only this pass runs such a function in the sandbox.
            is_refused |= bool(failure.subject) and not workload.is_sandboxed
            unavailable, unmeasured = {SEARCH: reason}, {SEARCH: SEARCH}
            lost = Result("", "", unavailable=unavailable, unmeasured=unmeasured)
            return combined(result, replace(lost, skipped=(SEARCH,) * is_refused)), ()
        whole = results.analysed(found.result, trace, own)
        fit = max(filter(None, (whole.fit, result.fit)), key=lambda e: e.needed, default=None)
        return replace(result, phases=whole.phases or Phases(), fit=fit), found.busy_steps

    def start(
        self,
        workload: Workload,
        purpose: Pass,
        hints: Hints,
        search: Literal["no", "if-clean", "always"],
    ) -> tuple[Recording, Trace]:
        """A script runs no further than it must if it really writes, or holds a chip."""
        may_run_on = not (hints.counted or workload.writes) and runs_on_the_cpu(self.target)
        timeout = workload.timeout * (TRACE_SLOWDOWN if hints.counted else 1)
        echo, reads = (None, None) if hints.counted else (self.listener.echo, self.listener.reads)
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            ahead = LOOK_AHEAD_SECONDS * may_run_on
            request = Record(workload, self.target, folder, purpose, hints, search, ahead)

            def call(worker: Worker) -> Recording:
                try:
                    return worker.call(request, timeout, echo)
                except WorkerError as error:
                    seen: Recording | None = error.so_far
                    if seen and seen.is_counted and (search != "always" or seen.result.phases):
                        return seen
                    raise

            try:
                found = self.launcher.run(workload, call, reads=reads, private=search == "always")
            except WorkerError as error:
                so_far = error.so_far.result if error.so_far else Result("", "")
                raise _Ended(error.failure, so_far, _read(folder)) from None
            self.listener.other_ranks = found.other_ranks or self.listener.other_ranks
            self.listener.sent = found.sent or self.listener.sent
            self.listener.to_skip = found.to_skip or self.listener.to_skip
            self.listener.fixed |= found.fixed
            trace = _read(folder)
            return found, replace(
                trace, ranks=self.launcher.launched(workload).ranks or trace.ranks
            )


def _read(folder: str) -> Trace:
    try:
        with Path(folder, TRACE_FILE).open("rb") as file:
            return files.read(file)
    except (OSError, ValueError):
        return Trace("")


def _explained(failure: Failure, workload: Workload) -> Failure:
    if workload.script and failure.kind == "timed-out":
        hint = 'If its steps were not seen, set step="package.module:function".'
        return replace(failure, advice=f"{failure.advice} {hint}")
    return failure


def _untraced(result: Result, figures: Sequence[str], reason: str) -> Result:
    return replace(
        result,
        unavailable=result.unavailable | {TRACE: reason},
        unmeasured=result.unmeasured | dict.fromkeys(figures, TRACE),
    )

"""Runs the passes of one workload with one Python and one checkout."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from torchgate.measure.options import ROUND_SECONDS, Options
from torchgate.measure.workers import phases
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import Echo, Worker, WorkerError
from torchgate.measure.workers.reads import Reads
from torchgate.model.messages import Count, Counted, LookAhead, Sample, Trace
from torchgate.model.passes import combined
from torchgate.model.phases import SEARCH, with_ordinary_steps
from torchgate.model.samples import timing_of
from torchgate.model.snapshot import Failure, Location, Result, Round
from torchgate.model.targets import is_host, runs_on_the_cpu
from torchgate.model.workload import LAUNCH, LAUNCH_REVISION, Workload

# Tracing runs Python for every op, and may run the step once more with torch.compile off.
TRACE_SLOWDOWN = 4
LOOK_AHEAD_SECONDS = 1.0
# The script may go on to anything, such as a long evaluation.
LOOK_AHEAD_TIMEOUT = 5.0
_TRACE = "trace"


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


def measure(
    launcher: Launcher,
    workload: Workload,
    target: str,
    options: Options,
    scratch: str,
    listener: Listener,
) -> Result:
    """Steady steps that turn out to hold a phase are measured again without it."""
    result, counted = _steps(launcher, workload, target, options, scratch, listener)
    if counted is None or workload.pytest or not workload.phase_budget:
        return result
    if not options.trace:
        return replace(result, unmeasured=result.unmeasured | {SEARCH: _TRACE})
    listener.doing("looking for periodic work")
    timeout = TRACE_SLOWDOWN * workload.timeout
    whole, busy = phases.with_phases(result, launcher, workload, counted, timeout)
    if (ordinary := with_ordinary_steps(workload, busy)) == workload:
        return whole
    again = _steps(launcher, ordinary, target, replace(options, timing=False), scratch, listener)[0]
    return replace(again, phases=whole.phases, fit=whole.fit, timing=whole.timing)


def _steps(
    launcher: Launcher,
    workload: Workload,
    target: str,
    options: Options,
    scratch: str,
    listener: Listener,
) -> tuple[Result, Counted | None]:
    empty = blank(launcher, workload, target)

    def count(worker: Worker) -> tuple[Counted, Result]:
        request = Count(workload, target, scratch, options.trace)
        counted = worker.call(request, workload.timeout, listener.echo)
        result = replace(counted.result, at=empty.at, origin=empty.origin)
        if workload.script and workload.device == "xla":
            result = replace(result, methods=result.methods | {LAUNCH: LAUNCH_REVISION})
        if workload.script:
            result = _with_later_loops(result, worker, workload)
        # Noting its reads slows a process down.
        if workload.timing and options.timing and not (workload.script or listener.reads):
            listener.doing("timing")  # The same process has the step's graphs compiled already.
            first = _sample(worker, workload, launcher.code, options)
            result = replace(result, timing=timing_of([first]))
        return counted, result

    listener.doing("counting")
    try:
        if not (is_host(target) or workload.chip):
            launcher.platform(workload.device, workload.env)
        counted, result = launcher.run(workload, count, reads=listener.reads)
    except WorkerError as error:
        if error.failure.kind == "chip-full":
            workload = replace(workload, unlimited_memory=True)
            return _steps(launcher, workload, target, options, scratch, listener)
        if seen := error.so_far:
            empty = replace(empty, warmup=seen.warmup, steady=seen.steady, sites=seen.sites)
        return replace(empty, error=_explained(error.failure, workload)), None
    listener.modules, listener.installed = counted.modules, counted.installed
    if listener.reads:
        listener.reads.add(
            str(launcher.checkout.root / each)
            for each in counted.modules
            if not launcher.checkout.other
        )
        listener.reads.add_libraries(counted.installed.values())
    launcher.ahead[workload.name, workload.device] = tuple(
        f"import {module}" for module in counted.ahead
    )
    if not options.trace:
        every = [name for names in counted.traceable for name in names]
        result = _untraced(result, every, "--no-trace was given")
        return replace(result, skipped=(*result.skipped, _TRACE)), counted
    lines, timeout = counted.lines, TRACE_SLOWDOWN * workload.timeout
    for number, figures in enumerate(counted.traceable):
        listener.doing(f"tracing, pass {number + 1} of {len(counted.traceable)}")
        request = Trace(workload, counted.hints, scratch, number, lines)
        try:
            traced = launcher.run(workload, partial(Worker.call, request=request, timeout=timeout))
            result, lines = combined(result, traced.result), traced.lines
        except WorkerError as error:
            if listener.echo:
                listener.echo(error.failure.detail)
            reason = f"under tracing, the workload {error.failure.message}"
            result = _untraced(result, figures, reason)
    return result, counted


def _with_later_loops(result: Result, worker: Worker, workload: Workload) -> Result:
    """A script runs no further than it must if it really writes, or holds a chip."""
    may_run_on = not workload.writes and runs_on_the_cpu(result.target)
    try:
        found = worker.call(LookAhead(LOOK_AHEAD_SECONDS * may_run_on), LOOK_AHEAD_TIMEOUT)
    except WorkerError:
        return result
    return replace(result, notes=(*(n for n in result.notes if n.rule != "loop"), *found))


def _explained(failure: Failure, workload: Workload) -> Failure:
    if workload.script and failure.kind == "timed-out":
        hint = 'If its steps were not seen, set step="package.module:function".'
        return replace(failure, advice=f"{failure.advice} {hint}")
    return failure


def _untraced(result: Result, figures: Sequence[str], reason: str) -> Result:
    return replace(
        result,
        unavailable=result.unavailable | {_TRACE: reason},
        unmeasured=result.unmeasured | dict.fromkeys(figures, _TRACE),
    )


def one_round(launcher: Launcher, workload: Workload, options: Options) -> Round:
    return launcher.run(
        workload, lambda worker: _sample(worker, workload, launcher.code, options), timed=True
    )


def _sample(worker: Worker, workload: Workload, code: str, options: Options) -> Round:
    request = Sample(workload, code, min(ROUND_SECONDS, options.budget), options.budget)
    try:
        return worker.call(request, workload.timeout + options.budget)
    except WorkerError as error:
        raise WorkerError(while_timing(error.failure)) from None


def with_another_round(
    launcher: Launcher, workload: Workload, result: Result, options: Options
) -> Result:
    try:
        new = one_round(launcher, workload, options)
    except WorkerError as error:
        return replace(result, error=error.failure)
    return replace(
        result, timing=timing_of([*(result.timing.rounds if result.timing else ()), new])
    )


def while_timing(failure: Failure) -> Failure:
    advice = "Timing calls the step many times. If it cannot repeat, set timing=False."
    return replace(
        failure, message=f"{failure.message} (while timing)", advice=failure.advice or advice
    )

"""The counting and tracing passes. Each asks for `warmup + steps` steps."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from torchgate.model.counts import FROM_METRICS
from torchgate.model.messages import Count, Counted, Hints, Trace, Traced
from torchgate.model.passes import combined
from torchgate.model.snapshot import Result
from torchgate.model.targets import without_variant
from torchgate.model.workload import Workload
from torchgate.worker.backends import Backend, backend_of
from torchgate.worker.errors import UserError
from torchgate.worker.lines import executed
from torchgate.worker.lines.line_costs import LineCosts
from torchgate.worker.lines.remainders import conditions_in
from torchgate.worker.passes import conditions, turns
from torchgate.worker.passes.observer import Observer
from torchgate.worker.passes.seeding import seed
from torchgate.worker.passes.stepping import Halted, Plan, Runner, Steps
from torchgate.worker.probes.common import dispatch
from torchgate.worker.probes.common.dynamo import DynamoSignals
from torchgate.worker.probes.probe import Pass, Probe
from torchgate.worker.process import checkout, environment
from torchgate.worker.simulate import notes
from torchgate.worker.torch_api import names

# Under a dispatch mode, autograd spells a few of its formulas with other ops.
TRACING_ADDS_OPS = 0.02


def count(request: Count, run: Runner, report: Callable[[Result], None]) -> Any:
    """Read counters around each step, and observe no op.

    `report` gets the counts so far after each step, in case the process is stopped. The plan's
    outcome is the counts, and whether the workload could take more steps.
    """
    workload, backend = request.workload, backend_of(request.workload)
    hints = Hints(shapes_only=workload.shapes_only)
    with (
        conditions.of(workload),
        Observer(backend, Pass.COUNT, workload.watched_warmup, hints) as observer,
    ):

        def plan() -> Plan[tuple[Counted, bool]]:
            can_go_on = yield from _plan(workload, observer, lambda: report(observer.so_far()))
            counted = _counted(request, observer)
            observer.drop(Probe)
            # Edited lines are watched from the set-up on, in a process of their own.
            at_once = counted.hints.can_trace_at_once and not executed.is_waiting_in(
                counted.modules
            )
            if request.traced and can_go_on and at_once:
                try:
                    counted = yield from _with_next_step_traced(counted, workload, backend)
                except Halted:  # A process of its own will trace it.
                    can_go_on = False
            return counted, can_go_on

        return run(backend.handle, plan())


def _counted(request: Count, observer: Observer) -> Counted:
    workload, backend = request.workload, observer.backend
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
    dynamo = observer.find(DynamoSignals)
    hints = _hints(result, compiled=workload.shapes_only or dynamo is None or dynamo.frames > 0)
    for probe in list(observer.running.values()):
        hints = probe.hint(hints)
    if hints.repeats > 1 and any(len(set(each)) > 1 for each in result.steady.counts.values()):
        hints = replace(hints, steps_are_alike=False, repeats=1)
    traceable = tuple(
        tuple(figure for probe in backend.probes(own, hints) for figure in probe.figures)
        for own in backend.trace_passes(hints)
    )
    lines = observer.lines.save(request.scratch)
    ahead = tuple(module for module in names.SLOW_IMPORTS if module in sys.modules)
    own, root = checkout.own_modules(), checkout.entered().root
    periodic = not workload.script and any(conditions_in(os.path.join(root, f)) for f in own)
    return Counted(result, hints, traceable, lines, own, ahead, checkout.installed(), periodic)


def _with_next_step_traced(counted: Counted, workload: Workload, backend: Backend) -> Plan[Counted]:
    """That step may do what the steady ones did not, such as an evaluation, and is then no use."""
    hints = replace(counted.hints, first_traced=0)
    usual = backend.take_op_count()
    with Observer(backend, Pass.OPS, 0, hints, lines=LineCosts.load(counted.lines)) as observer:
        observer.start()
        yield from _one_step(observer, bool(workload.script))
        result = combined(counted.result, observer.finish(Result(workload.name, "")))
    is_usual = abs(backend.take_op_count() - usual) <= TRACING_ADDS_OPS * usual
    return replace(counted, result=result, traceable=()) if is_usual else counted


def trace(request: Trace, find: Callable[[], Runner]) -> Traced:
    """Find what a step costs and which lines are responsible."""
    workload, backend = request.workload, backend_of(request.workload)
    if request.hints.steps_are_alike:
        workload = replace(workload, steps=1)
    purpose = backend.trace_passes(request.hints)[request.number]
    backend.prepare_tracing(request.scratch)
    if any(issubclass(each, dispatch.Dispatch) for each in backend.probes(purpose, request.hints)):
        dispatch.follow_threads()  # The workload's file may start some.
    run = find()
    seed()
    lines = LineCosts.load(request.lines)
    with (
        conditions.of(workload, spare_memory=not request.hints.meets_memory_limit),
        Observer(
            backend, purpose, workload.watched_warmup, request.hints, request.scratch, lines
        ) as observer,
        executed.watching() if purpose is Pass.OPS else nullcontext(),
    ):
        run(backend.handle, _plan(workload, observer))
        result = observer.finish(Result(workload.name, ""))
    return Traced(result, lines.save(request.scratch))


def _hints(result: Result, compiled: bool) -> Hints:
    counts = result.steady.counts
    moved = [name for name in FROM_METRICS if name != "compiles" and any(counts.get(name, ()))]
    compiles = enumerate(counts.get("compiles", ()), result.warmup.steps)
    return Hints(
        compiled,
        (*moved, *result.steady.fallback_ops),
        tuple(n for n, c in compiles if c),
        result.shapes_only,
    )


def _plan(
    workload: Workload, observer: Observer, after_step: Callable[[], None] = lambda: None
) -> Plan[bool]:
    """The outcome is whether the workload could take more steps."""
    turns.wait_for_others()
    observer.backend.settle()
    observer.start()
    for _ in range(workload.watched_warmup + workload.steps):
        yield from _one_step(observer, bool(workload.script))
        after_step()
    try:
        with observer.extra_steps():
            while observer.wants_step():
                yield from _one_step(observer, bool(workload.script))
    except Halted:
        return False
    finally:
        observer.stop()
    return True


def _one_step(observer: Observer, in_script: bool) -> Plan[None]:
    kept: list[object] = []
    steps = Steps(1, kept=kept)
    # Garbage is collected at one fixed point, since a tensor in it would be a graph output.
    gc.disable()
    try:
        observer.begin(sys._getframe() if in_script else None)
        yield steps
        observer.returned()
        turns.wait_for_others()
        gc.collect()
        observer.before_sync()
        observer.backend.settle()
        kept.clear()  # XLA never computes a value that nothing refers to at the sync.
    finally:
        gc.enable()
    observer.end()

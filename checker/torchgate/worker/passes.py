"""The counting and tracing passes. Each asks for `warmup + steps` steps."""

from __future__ import annotations

import gc
import sys
from contextlib import suppress

import torch

from torchgate.model.counts import FROM_METRICS
from torchgate.model.messages import Count, Counted, Hints, OpenDevice, Trace, Traced
from torchgate.model.snapshot import Result
from torchgate.model.targets import without_variant
from torchgate.model.workload import Workload
from torchgate.worker import checkout, conditions, environment, loading
from torchgate.worker.backends import backend_class, backend_for, backend_of
from torchgate.worker.frames import Refusal
from torchgate.worker.line_costs import LineCosts
from torchgate.worker.observer import Observer
from torchgate.worker.probes import dispatch
from torchgate.worker.probes.dynamo import DynamoSignals
from torchgate.worker.probes.probe import Pass
from torchgate.worker.stepping import Halted, Plan, Steps

# torch.compile imports these on first use, which takes longer than loading a cached graph.
SLOW_IMPORTS = ("torch._inductor.compile_fx", "torch._dynamo.repro.after_dynamo")


def open_device(request: OpenDevice) -> str:
    """Start the device in a process that is then thrown away, to learn whether it works."""
    try:
        backend = backend_for(request.device)
        torch.zeros(1, device=backend.handle)
        return backend.platform
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise backend_class(request.device).cannot_open(request.device, cause) from error


def count(request: Count) -> Counted:
    """Read counters around each step, and observe no op."""
    workload, backend = request.workload, backend_of(request.workload)
    definition = loading.find(workload)
    hints = Hints(shapes_only=workload.shapes_only)
    with (
        conditions.of(workload),
        Observer(backend, Pass.COUNT, workload.watched_warmup, hints) as observer,
    ):
        definition.use(backend.handle, _plan(workload, observer))
        checkout.verify()
        if backend.target() != without_variant(request.target):
            raise Refusal(
                f"ran on {backend.target()}, not on {request.target}",
                "Set PJRT_DEVICE in the environment or in the workload's env, not in its code.",
            )
        described = environment.describe(*backend.identity(), indirect=not workload.pytest)
        empty = Result(
            workload.name, request.target, environment=described, shapes_only=workload.shapes_only
        )
        result = observer.finish(empty)
        dynamo = observer.find(DynamoSignals)
    hints = _hints(result, compiled=workload.shapes_only or dynamo is None or dynamo.frames > 0)
    traceable = tuple(
        tuple(figure for probe in backend.probes(own, hints) for figure in probe.figures)
        for own in backend.trace_passes(hints)
    )
    lines = observer.lines.save(request.scratch)
    ahead = tuple(module for module in SLOW_IMPORTS if module in sys.modules)
    return Counted(result, hints, traceable, lines, checkout.own_modules(), ahead)


def trace(request: Trace) -> Traced:
    """Find what a step costs and which lines are responsible."""
    workload, backend = request.workload, backend_of(request.workload)
    purpose = backend.trace_passes(request.hints)[request.number]
    backend.prepare_tracing(request.scratch)
    if any(issubclass(each, dispatch.Dispatch) for each in backend.probes(purpose, request.hints)):
        dispatch.follow_threads()  # The workload's file may start some.
    definition = loading.find(workload)
    loading.seed()
    lines = LineCosts.load(request.lines)
    with (
        conditions.of(workload),
        Observer(
            backend, purpose, workload.watched_warmup, request.hints, request.scratch, lines
        ) as observer,
    ):
        definition.use(backend.handle, _plan(workload, observer))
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


def _plan(workload: Workload, observer: Observer) -> Plan[None]:
    observer.backend.settle()
    observer.start()
    for _ in range(workload.watched_warmup + workload.steps):
        yield from _one_step(observer, bool(workload.script))
    with observer.overtime(), suppress(Halted):
        while observer.wants_step():
            yield from _one_step(observer, bool(workload.script))
    observer.stop()


def _one_step(observer: Observer, in_script: bool) -> Plan[None]:
    kept: list[object] = []
    steps = Steps(1, kept=kept)
    # Garbage is collected at one fixed point, since a tensor in it would be a graph output.
    gc.disable()
    try:
        observer.begin(sys._getframe() if in_script else None)
        yield steps
        observer.returned()
        gc.collect()
        observer.before_sync()
        observer.backend.settle()
        kept.clear()  # XLA never computes a value that nothing refers to at the sync.
    finally:
        gc.enable()
    observer.end()

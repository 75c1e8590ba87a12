"""The counting and tracing passes. Each calls the step exactly `warmup + steps` times."""

from __future__ import annotations

import gc
from functools import partial

import torch

from torchgate.model.counts import FROM_METRICS
from torchgate.model.messages import Count, Counted, Hints, OpenDevice, Trace
from torchgate.model.passes import combined
from torchgate.model.snapshot import Result
from torchgate.model.targets import without_variant
from torchgate.model.workload import Workload
from torchgate.worker import checkout, environment, loading, registry
from torchgate.worker.backends import backend_class, backend_for
from torchgate.worker.frames import Refusal
from torchgate.worker.line_costs import LineCosts
from torchgate.worker.observer import Observer
from torchgate.worker.probes import dispatch
from torchgate.worker.probes.dynamo import DynamoSignals
from torchgate.worker.probes.probe import Pass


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
    """Read counters around each step, and observe nothing else."""
    workload, backend = request.workload, backend_for(request.workload.device)
    definition = loading.find(workload)
    with Observer(backend, Pass.COUNT, workload.warmup) as observer:
        definition.use(backend.handle, partial(_run_steps, workload, observer))
        checkout.verify()
        if backend.target() != without_variant(request.target):
            raise Refusal(
                f"ran on {backend.target()}, not on {request.target}",
                "Set PJRT_DEVICE in the environment or in the workload's env, not in its code.",
            )
        described = environment.describe(*backend.identity(), indirect=not workload.pytest)
        result = observer.finish(Result(workload.name, request.target, environment=described))
        dynamo = observer.find(DynamoSignals)
    hints = _hints(result, compiled=dynamo is None or dynamo.frames > 0)
    probes = (each for own in backend.trace_passes(hints) for each in backend.probes(own, hints))
    return Counted(result, hints, tuple(figure for each in probes for figure in each.figures))


def trace(request: Trace) -> Result:
    """Find what a step costs and which lines are responsible."""
    workload, backend = request.workload, backend_for(request.workload.device)
    purposes = backend.trace_passes(request.hints)
    backend.prepare_tracing(request.scratch)
    if purposes[0] is Pass.OPS:
        dispatch.follow_threads()  # The workload's file may start some.
    definition = loading.find(workload)
    result, lines = Result(workload.name, ""), LineCosts()
    for purpose in purposes:
        loading.seed()
        with Observer(
            backend, purpose, workload.warmup, request.hints, request.scratch, lines
        ) as observer:
            definition.use(backend.handle, partial(_run_steps, workload, observer))
            result = combined(result, observer.finish(Result("", "")))
    return result


def _hints(result: Result, compiled: bool) -> Hints:
    counts = result.steady.counts
    moved = [name for name in FROM_METRICS if name != "compiles" and any(counts.get(name, ()))]
    compiles = enumerate(counts.get("compiles", ()), result.warmup.steps)
    return Hints(
        compiled, (*moved, *result.steady.fallback_ops), tuple(n for n, c in compiles if c)
    )


def _run_steps(workload: Workload, observer: Observer, step: registry.Step) -> None:
    observer.backend.settle()
    observer.start()
    for _ in range(workload.warmup + workload.steps):
        observer.begin()
        # Garbage is collected at one fixed point, since a tensor in it would be a graph output.
        gc.disable()
        try:
            result = step()
            registry.refuse_unstarted(step, result)
            gc.collect()
            observer.before_sync()
            observer.backend.settle()
            del result  # XLA never computes a value that nothing refers to at the sync.
        finally:
            gc.enable()
        observer.end()
    observer.stop()

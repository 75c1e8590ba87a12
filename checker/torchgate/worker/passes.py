"""The counting and tracing passes. Each calls the step exactly `warmup + steps` times."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from torchgate.model.counts import Reading
from torchgate.model.snapshot import Result
from torchgate.model.workload import Workload
from torchgate.worker import checkout, environment, loading
from torchgate.worker.channel import Message
from torchgate.worker.device import Device
from torchgate.worker.frames import Refusal
from torchgate.worker.meter import Meter
from torchgate.worker.registry import Step
from torchgate.worker.tracer import Hints, Tracer


def count(workload: Message, target: str) -> Message:
    """Read counters around each step, and observe nothing else."""
    spec = Workload(**workload)
    device = Device(spec.device)
    definition = loading.find(spec)
    readings: list[Reading] = []

    def body(step: Step) -> None:
        device.settle()
        readings.append(meter.read())
        for index in range(spec.warmup + spec.steps):
            if index == spec.warmup:
                meter.start_steady()
            _run_step(step, device)
            readings.append(meter.read())

    with ExitStack() as cleanup:
        meter = Meter(device.type, cleanup)
        definition.use(device.handle, body)
    checkout.verify()
    if device.target() != target.partition(".")[0]:
        raise Refusal(
            f"ran on {device.target()}, not on {target}",
            "Set PJRT_DEVICE in the environment or in the workload's env, not in its code.",
        )
    described = environment.describe(*device.kind_and_count(), indirect=not spec.pytest)
    result = meter.fill(
        Result(spec.name, target, environment=described),
        readings[: spec.warmup + 1],
        readings[spec.warmup :],
    )
    return {"result": asdict(result), "hints": asdict(Hints.of(result, meter.compiled))}


def trace(workload: Message, hints: Message, scratch: str) -> Message:
    """Find what a step costs and which lines are responsible."""
    spec = Workload(**workload)
    device = Device(spec.device)
    tracer = Tracer(device, spec, Hints(**hints), scratch)
    definition = loading.find(spec)

    def body(step: Step) -> None:
        device.settle()
        for index in range(spec.warmup + spec.steps):
            tracer.begin(index)
            _run_step(step, device, tracer.before_sync)
            tracer.end()

    for observers in tracer.passes():
        loading.seed()
        with observers:
            definition.use(device.handle, body)
    return asdict(tracer.result())


def _run_step(step: Step, device: Device, before_sync: Callable[[], Any] = lambda: None) -> None:
    """Garbage is collected at one fixed point, since a tensor in it would be a graph output."""
    gc.disable()
    try:
        result = step()
        gc.collect()
        before_sync()
        device.settle()
        del result  # XLA never computes a value that nothing refers to at the sync.
    finally:
        gc.enable()

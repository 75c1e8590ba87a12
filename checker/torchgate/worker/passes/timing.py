"""Times a step in short blocks, so that most blocks see no interference."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from torchgate.model.messages import Block, Interleave, Sample
from torchgate.model.timings import Round
from torchgate.model.workload import Workload
from torchgate.worker.backends import Backend, backend_of
from torchgate.worker.passes import conditions
from torchgate.worker.passes.core_waits import CoreWaits
from torchgate.worker.passes.stepping import Plan, Runner, Steps
from torchgate.worker.process import checkout
from torchgate.worker.process.channel import Channel
from torchgate.worker.process.speed import reference
from torchgate.worker.torch_api import compile_caches, names

T = TypeVar("T")
BLOCK_SECONDS = 0.001
MIN_SAMPLES = 5
MAX_SAMPLES = 400


class Timer:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.loops = 1

    def calibrate(self, workload: Workload) -> Plan[None]:
        """Find how many steps fill a block. A script has no steps to spare."""
        if self.backend.platform == "CPU":
            _pin()
        if workload.script:
            return
        while (seconds := (yield from self.block(self.loops))) * self.loops < BLOCK_SECONDS / 2:
            self.loops *= 2
        for _ in range(3 if self.loops > 1 else 0):
            seconds = min(seconds, (yield from self.block(self.loops)))
        self.loops = max(1, round(BLOCK_SECONDS / seconds))

    def block(self, loops: int) -> Plan[float]:
        steps = Steps(loops, self.backend.sync)
        gc.disable()
        start = time.perf_counter()
        try:
            yield steps
            elapsed = time.perf_counter() - start
        finally:
            gc.enable()
        return float(f"{elapsed / loops:.5g}")


def sample(request: Sample, run: Runner) -> Round:
    def body(timer: Timer) -> Plan[Round]:
        samples: list[float] = []
        references: list[float] = []
        waited: list[float] = []
        waits = CoreWaits()
        start = time.perf_counter()
        while len(samples) < (request.workload.steps if request.workload.script else MAX_SAMPLES):
            samples.append((yield from timer.block(timer.loops)))
            waited.append(waits.since_last_call())
            # The first pass refills the caches that the step emptied.
            references.append(float(f"{min(reference(), reference()):.5g}"))
            limit = request.seconds if len(samples) >= MIN_SAMPLES else request.budget
            if time.perf_counter() - start > limit:
                break
        return Round(tuple(samples), tuple(references), tuple(waited))

    return _with_timer(request, run, body)


def interleave(request: Interleave, run: Runner, channel: Channel) -> None:
    """Run one block for each request, taking turns with the other side's process."""

    def body(timer: Timer) -> Plan[None]:
        channel.answer(timer.loops)
        while isinstance(block := channel.next_request(), Block):
            channel.answer((yield from timer.block(block.loops)))

    _with_timer(request, run, body)


def _with_timer(request: Sample | Interleave, run: Runner, body: Callable[[Timer], Plan[T]]) -> T:
    workload = request.workload
    backend = backend_of(workload)
    backend.prepare_timing()
    # After a counting pass, Dynamo's caches would hold guards that this set-up fails.
    if names.DYNAMO.module in sys.modules:
        names.DYNAMO.get().reset()

    def plan() -> Plan[T]:
        backend.settle()
        yield Steps(workload.watched_warmup, backend.sync)
        warm_up.close()
        timer = Timer(backend)
        yield from timer.calibrate(workload)
        return (yield from body(timer))

    silence()
    with conditions.of(workload, timed=True), ExitStack() as warm_up:
        compile_caches.share_graphs(workload, request.code, checkout.entered().scratch, warm_up)
        reply: T = run(backend.handle, plan())
    checkout.verify()
    return reply


def silence() -> None:
    """A step's prints were shown by the counting pass, and would now repeat without end."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)


def _pin() -> None:
    core = {max(os.sched_getaffinity(0))}
    for thread in os.listdir("/proc/self/task"):
        with suppress(OSError):
            os.sched_setaffinity(int(thread), core)

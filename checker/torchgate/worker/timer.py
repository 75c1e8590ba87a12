"""Times a step in short blocks, so that most blocks see no interference."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from typing import Any

import torch

from torchgate.model.workload import Workload
from torchgate.worker import checkout, loading
from torchgate.worker.channel import Channel, Message
from torchgate.worker.device import Device
from torchgate.worker.registry import Step

BLOCK_SECONDS = 0.001
MIN_SAMPLES = 5
MAX_SAMPLES = 400


def reference() -> float:
    """Time a fixed piece of pure Python, which tells how fast the machine is right now."""
    start = time.perf_counter()
    for number in range(300):
        sorted({str(number): (number,), "": [0.5 * number]}, key=len)
    return time.perf_counter() - start


def repeater(step: Step, sync: Callable[[], None] | None) -> Callable[[int], None]:
    def bare(loops: int) -> None:
        for _ in repeat(None, loops):
            step()

    def synced(loops: int) -> None:
        assert sync
        for _ in repeat(None, loops):
            result = step()
            sync()
            del result

    return synced if sync else bare


class Timer:
    def __init__(self, step: Step, device: Device, warmup: int) -> None:
        self.run = repeater(step, device.sync)
        device.settle()
        self.run(warmup)
        if device.platform == "CPU":
            _pin()
        self.loops = 1
        while (elapsed := self.block(self.loops) * self.loops) < BLOCK_SECONDS / 2:
            self.loops *= 2
        if self.loops > 1:
            elapsed = min(elapsed, *(self.block(self.loops) * self.loops for _ in range(3)))
        self.loops = max(1, round(self.loops * BLOCK_SECONDS / elapsed))

    def block(self, loops: int) -> float:
        gc.disable()
        start = time.perf_counter()
        self.run(loops)
        elapsed = time.perf_counter() - start
        gc.enable()
        return float(f"{elapsed / loops:.5g}")


def sample(workload: Message, seconds: float, budget: float) -> Message:
    """Sample for `seconds`, or a slow step until there are enough samples or `budget` is spent."""

    def body(timer: Timer) -> Message:
        samples: list[float] = []
        references: list[float] = []
        start = time.perf_counter()
        while len(samples) < MAX_SAMPLES:
            samples.append(timer.block(timer.loops))
            # The first pass refills the caches that the step emptied.
            references.append(float(f"{min(reference(), reference()):.5g}"))
            if time.perf_counter() - start > (seconds if len(samples) >= MIN_SAMPLES else budget):
                break
        return {"samples": samples, "reference": references}

    return _with_timer(workload, body)


def interleave(workload: Message, channel: Channel) -> Message:
    """Run one block for each request, taking turns with the other side's process."""

    def body(timer: Timer) -> Message:
        channel.send({"loops": timer.loops})
        while loops := channel.receive()[0]["loops"]:
            channel.send({"seconds": timer.block(loops)})
        return {}

    return _with_timer(workload, body)


def _with_timer(workload: Message, body: Callable[[Timer], Message]) -> Message:
    spec = Workload(**workload)
    device = Device(spec.device)
    definition = loading.find(spec)
    if device.type == "cpu":
        torch.set_num_threads(1)
    # After a counting pass, Dynamo's caches would hold guards that this set-up fails.
    dynamo: Any = sys.modules.get("torch._dynamo")
    if dynamo:
        dynamo.reset()
    silence()
    reply: Message = definition.use(device.handle, lambda s: body(Timer(s, device, spec.warmup)))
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

"""The time of kernels that are no library's matmul: by their pattern, or by their counted work."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torchgate.estimate.events import Cause, Cost
from torchgate.estimate.gpu.hardware import LATENCY, MEMORY_LATENCY, Hardware
from torchgate.estimate.gpu.kernels import Counted, Grid, Sweep, Traffic

# The bytes that one thread has on their way at a time: four vectors, or in a scan two elements.
_IN_FLIGHT = {"scan": 16}
_MOST_IN_FLIGHT = 64
# What one multiprocessor holds, the threads that keep it busy, and its share of special functions.
_MAX_BLOCKS, _MAX_THREADS, _ENOUGH_THREADS, _SPECIAL = 32, 2048, 128, 1 / 8
# The L2 cache does one atomic at an address in about three cycles.
_ATOMIC = 2e-9
# A kernel is said to leave the chip idle, or its atomics to collide, from this slowdown on.
_NOTABLE = 2


def sweep(gpu: Hardware, kernel: Sweep) -> Cost:
    """Its threads' own instructions are priced as so many float32 operations."""
    fitted, pattern = gpu.fitted, kernel.pattern
    memory = gpu.memory(kernel.traffic) * fitted[f"{pattern}.memory"]
    operations = kernel.elements * fitted[f"{pattern}.element"]
    operations += (
        kernel.rows and kernel.rows * fitted["softmax.row" if pattern == "softmax" else "row"]
    )
    seconds = gpu.both(operations / gpu.operations, memory)[0] + (kernel.launches - 1) * LATENCY
    in_flight = _IN_FLIGHT.get(pattern, _MOST_IN_FLIGHT)
    own = max(seconds, _by_few_threads(gpu, kernel.traffic.moved, kernel.grids, in_flight))
    if own < _NOTABLE * seconds:
        return Cost(kernel.name, own, "memory")
    return Cost(kernel.name, own, "memory", "idle", seconds)


def _by_few_threads(gpu: Hardware, moved: float, grids: Sequence[Grid], in_flight: int) -> float:
    """The launches share the bytes by their threads. Each is limited by its threads and blocks."""
    threads = sum(each.threads * each.times for each in grids)
    return sum(
        moved
        * each.threads
        * each.times
        / threads
        / min(each.threads * in_flight / MEMORY_LATENCY, each.blocks * gpu.port)
        for each in grids
    )


def counted(gpu: Hardware, kernel: Counted) -> Cost:
    fitted, cores, is_triton = gpu.fitted, gpu.chip.multiprocessors, kernel.kind == "triton"
    busy = sum(flops / gpu.rate(precision) for precision, flops in kernel.flops)
    plain = kernel.instructions * (fitted["triton.instruction"] if is_triton else 1)
    compute = busy / fitted["triton.dot"] if is_triton else busy
    compute += 2 * max(plain, kernel.special / _SPECIAL) / gpu.operations
    at_once = cores * min(_MAX_BLOCKS, _MAX_THREADS // (kernel.threads or _ENOUGH_THREADS))
    missed = kernel.read_again * (1 - gpu.hits(kernel.held * min(kernel.blocks, at_once)))
    memory = gpu.memory(Traffic(kernel.traffic.moved + round(missed), kernel.traffic.cold))
    memory *= fitted["triton.memory"] if is_triton else 1
    memory = max(memory, kernel.cached / (gpu.port * cores))
    others = (kernel.launches - 1) * LATENCY + kernel.seconds
    least = gpu.limited(gpu.both(compute, memory)[0], busy) + others
    waiting = kernel.waits * MEMORY_LATENCY * max(kernel.blocks / at_once, 1)
    if kernel.blocks:
        waves = math.ceil(kernel.blocks / cores)
        compute *= waves * cores / kernel.blocks / min(waves * kernel.threads / _ENOUGH_THREADS, 1)
        moved = max(kernel.cached, kernel.traffic.moved)
        waiting = max(waiting, moved / (kernel.blocks * gpu.port))
    colliding = kernel.collisions * _ATOMIC
    seconds, bound = gpu.both(compute, max(memory, waiting, colliding))
    seconds = gpu.limited(seconds, busy) + others
    if seconds < _NOTABLE * least:
        return Cost(kernel.name, seconds, bound)
    cause: Cause = "atomics" if colliding > max(waiting, compute) else "idle"
    return Cost(kernel.name, seconds, bound, cause, least)

"""Runs workloads side by side."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from torchgate.measure.workers import host_memory, process

K = TypeVar("K")
T = TypeVar("T")
MEMORY_FOR_ONE = 3 << 30
MAX_BY_DEFAULT = 8


def default() -> int:
    """As many as there are cores and memory for, in a container too."""
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # There is no limit.
        quota, period = map(int, (host_memory.CGROUP / "cpu.max").read_text().split())
        cores = min(cores, quota // period)
    return max(1, min(cores, host_memory.available() // MEMORY_FOR_ONE, MAX_BY_DEFAULT))


def with_retries(
    keys: Sequence[K],
    work: Callable[[K], T],
    jobs: int,
    claim: Callable[[K], Hashable],
    redo: Callable[[T], bool],
) -> Iterator[tuple[K, T]]:
    """An outcome that the others may have spoilt is dropped, and its work is done again alone."""
    again = []
    for key, outcome in side_by_side(keys, work, jobs, claim):
        if jobs > 1 and redo(outcome):
            again.append(key)
        else:
            yield key, outcome
    yield from ((key, work(key)) for key in again)


def side_by_side(
    keys: Sequence[K], work: Callable[[K], T], jobs: int, claim: Callable[[K], Hashable]
) -> Iterator[tuple[K, T]]:
    """Each outcome as it comes. Two keys with the same `claim` never run at once."""
    waiting = list(keys)
    running: dict[Future[T], K] = {}
    pool = ThreadPoolExecutor(jobs)
    try:
        while waiting or running:
            for key in list(waiting):
                if len(running) < jobs and claim(key) not in map(claim, running.values()):
                    waiting.remove(key)
                    running[pool.submit(work, key)] = key
            # A signal that comes just before a wait does not interrupt it.
            for future in wait(running, 0.25, FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        process.cancelled.set()
        try:
            pool.shutdown()
        finally:
            process.cancelled.clear()

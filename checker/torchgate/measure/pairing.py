"""Times one base process against one head process."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

from torchgate.measure import passes
from torchgate.measure.launcher import Launcher
from torchgate.measure.options import Options
from torchgate.measure.process import WorkerError
from torchgate.model.messages import Block, Interleave, Stop
from torchgate.model.snapshot import Pair
from torchgate.model.targets import is_exclusive
from torchgate.model.workload import Workload

MAX_BLOCKS = 32
PAIR_SECONDS = 0.5


@dataclass(frozen=True)
class TimedWorkload:
    name: Literal["base", "head"]
    launcher: Launcher
    workload: Workload


class TimingError(Exception):
    def __init__(self, name: str, error: WorkerError) -> None:
        super().__init__(name)
        self.name = name
        self.failure = error.failure


def can_interleave(target: str, options: Options) -> bool:
    if options.pairing == "auto":
        return not is_exclusive(target)
    return options.pairing == "interleave"


def measure_pair(
    base: TimedWorkload, head: TimedWorkload, number: int, target: str, options: Options
) -> tuple[Pair, float]:
    """Return the pair and the seconds that it took, apart from imports.

    The side that starts alternates with `number`, so that going first favours neither.
    """
    order = [head, base] if number % 2 else [base, head]
    for each in order:
        with _blame(each):
            each.launcher.prepare(each.workload)
    start = time.monotonic()
    samples = _interleave(order) if can_interleave(target, options) else _alternate(order, options)
    return Pair(tuple(samples[base.name]), tuple(samples[head.name])), time.monotonic() - start


@contextmanager
def _blame(timed: TimedWorkload) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise TimingError(timed.name, error) from None


def _alternate(order: list[TimedWorkload], options: Options) -> dict[str, list[float]]:
    """One process ends before the next starts, for a device that only one can hold."""
    samples: dict[str, list[float]] = {}
    for each in order:
        with _blame(each), each.launcher.job(each.workload) as worker:
            samples[each.name] = list(passes.sample(worker, each.workload, options).samples)
    return samples


def _interleave(order: list[TimedWorkload]) -> dict[str, list[float]]:
    """Both processes stay alive on one core, and run short blocks in ABBA order."""
    samples: dict[str, list[float]] = {each.name: [] for each in order}
    workers, loops = {}, []
    with ExitStack() as cleanup:
        for each in order:
            with _blame(each):
                workers[each.name] = worker = cleanup.enter_context(
                    each.launcher.job(each.workload)
                )
                loops.append(worker.call(Interleave(each.workload), each.workload.timeout))
        deadline = time.monotonic() + PAIR_SECONDS
        for _ in range(MAX_BLOCKS // 2):
            for each in (*order, *reversed(order)):
                with _blame(each):
                    block = workers[each.name].call(Block(min(loops)), each.workload.timeout)
                samples[each.name].append(block)
            if time.monotonic() > deadline:
                break
        for each in order:
            with _blame(each):
                workers[each.name].call(Stop(), each.workload.timeout)
    return samples

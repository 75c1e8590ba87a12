"""Times one base process against one head process."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from torchgate.measure import passes
from torchgate.measure.budget import sampling_time
from torchgate.measure.launcher import Launcher
from torchgate.measure.options import Options
from torchgate.measure.process import WorkerError
from torchgate.model.messages import Block, Interleave, Stop
from torchgate.model.snapshot import Pair
from torchgate.model.targets import is_exclusive
from torchgate.model.workload import Workload

MAX_BLOCKS = 32
PAIR_SECONDS = 0.5
Samples = dict[str, list[float]]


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
    """Return the pair, and the seconds that its samples took.

    The side that starts alternates with `number`, so that going first favours neither.
    """
    order = [head, base] if number % 2 else [base, head]
    interleaved = can_interleave(target, options)
    samples, seconds = _interleave(order) if interleaved else _alternate(order, options)
    return Pair(tuple(samples[base.name]), tuple(samples[head.name])), seconds


@contextmanager
def _blame(timed: TimedWorkload) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise TimingError(timed.name, error) from None


def _alternate(order: list[TimedWorkload], options: Options) -> tuple[Samples, float]:
    """One process ends before the next starts, for a device that only one can hold."""
    samples: Samples = {}
    for each in order:
        sample = partial(passes.sample, workload=each.workload, options=options)
        with _blame(each):
            samples[each.name] = list(each.launcher.run(each.workload, sample).samples)
    return samples, sum(map(sampling_time, samples.values()))


def _interleave(order: list[TimedWorkload]) -> tuple[Samples, float]:
    """Both processes stay alive on one core, and run short blocks in ABBA order."""
    samples: Samples = {each.name: [] for each in order}
    blocks = min(each.workload.steps if each.workload.script else MAX_BLOCKS for each in order)
    workers, loops = {}, []
    with ExitStack() as cleanup:
        for each in order:
            with _blame(each):
                workers[each.name] = worker = cleanup.enter_context(
                    each.launcher.job(each.workload)
                )
                loops.append(worker.call(Interleave(each.workload), each.workload.timeout))
        start = time.monotonic()
        for number in range(blocks):
            for each in reversed(order) if number % 2 else order:
                with _blame(each):
                    block = workers[each.name].call(Block(min(loops)), each.workload.timeout)
                samples[each.name].append(block)
            if number % 2 and time.monotonic() - start > PAIR_SECONDS:
                break
        seconds = time.monotonic() - start
        # Last in, first out, so that each script puts back the files that it found.
        for each in reversed(order):
            with _blame(each):
                workers[each.name].call(Stop(), each.workload.timeout)
    return samples, seconds

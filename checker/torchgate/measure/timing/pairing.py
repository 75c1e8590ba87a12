"""Times one base process against one head process."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

from torchgate.measure.options import Options
from torchgate.measure.timing.budget import MIN_PAIR_SECONDS, pair_seconds, sampling_time
from torchgate.measure.workers import rounds
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import WorkerError
from torchgate.model.messages import Block, Interleave, Stop
from torchgate.model.targets import is_exclusive
from torchgate.model.timings import Pair
from torchgate.model.workload import Workload

# Each side runs so many blocks at a time, until the pair is precise enough.
BLOCKS = 32
MAX_BLOCKS = 16 * BLOCKS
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
    base: TimedWorkload,
    head: TimedWorkload,
    number: int,
    target: str,
    options: Options,
    is_precise: Callable[[Pair], bool],
) -> tuple[Pair, float]:
    """Return the pair, and the seconds that its samples took.

    The side that starts alternates with `number`, so that going first favours neither.
    """
    order = [head, base] if number % 2 else [base, head]
    if can_interleave(target, options):
        samples, seconds = _interleave(order, options, is_precise)
    else:
        samples, seconds = _alternate(order, options)
    return _pair_of(samples), seconds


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
        with _blame(each):
            taken = rounds.one_round(each.launcher, each.workload, options)
        samples[each.name] = list(taken.samples)
    return samples, sum(map(sampling_time, samples.values()))


def _interleave(
    order: list[TimedWorkload], options: Options, is_precise: Callable[[Pair], bool]
) -> tuple[Samples, float]:
    """Both processes stay alive on one core, and run short blocks in ABBA order."""
    samples: Samples = {each.name: [] for each in order}
    blocks = min(each.workload.steps if each.workload.script else MAX_BLOCKS for each in order)
    workers, loops = {}, []
    began = time.monotonic()
    with ExitStack() as cleanup:
        for each in order:
            with _blame(each):
                workers[each.name] = worker = cleanup.enter_context(
                    each.launcher.job(each.workload, timed=True)
                )
                request = Interleave(each.workload, each.launcher.code)
                loops.append(worker.call(request, each.workload.timeout))
        start = time.monotonic()
        longest = pair_seconds(options.budget, start_up=start - began)
        for taken in range(1, blocks + 1):
            for each in order if taken % 2 else reversed(order):
                with _blame(each):
                    block = workers[each.name].call(Block(min(loops)), each.workload.timeout)
                samples[each.name].append(block)
            elapsed = time.monotonic() - start
            if taken % 2 == 0 and elapsed > longest:
                break
            slow = taken % 2 == 0 and taken < BLOCKS and elapsed > MIN_PAIR_SECONDS
            if (slow or taken % BLOCKS == 0) and is_precise(_pair_of(samples)):
                break
        seconds = time.monotonic() - start
        for each in order:
            with _blame(each):
                workers[each.name].call(Stop(), each.workload.timeout)
    return samples, seconds


def _pair_of(samples: Samples) -> Pair:
    return Pair(tuple(samples["base"]), tuple(samples["head"]))

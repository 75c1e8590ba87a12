"""Times one base process against one head process."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from torchgate.measure import single
from torchgate.measure.options import Options
from torchgate.measure.process import WorkerError
from torchgate.measure.side import Side, request
from torchgate.model.names import without_variant
from torchgate.model.snapshot import Pair
from torchgate.model.workload import Workload

MAX_BLOCKS = 32
PAIR_SECONDS = 0.5
EXCLUSIVE_TARGETS = ("xla-tpu", "tpu")


@dataclass(frozen=True)
class Contender:
    name: str
    side: Side
    workload: Workload


class ContenderError(Exception):
    def __init__(self, name: str, error: WorkerError) -> None:
        super().__init__(name)
        self.name = name
        self.failure = error.failure


def can_interleave(target: str, options: Options) -> bool:
    if options.pairing == "auto":
        return without_variant(target) not in EXCLUSIVE_TARGETS
    return options.pairing == "interleave"


def measure_pair(
    base: Contender, head: Contender, number: int, target: str, options: Options
) -> tuple[Pair, float]:
    """Return the pair and the seconds that it took, apart from imports.

    The side that starts alternates with `number`, so that going first favours neither.
    """
    order = [head, base] if number % 2 else [base, head]
    for each in order:
        with _blame(each):
            each.side.prepare(each.workload)
    start = time.monotonic()
    samples = _interleave(order) if can_interleave(target, options) else _alternate(order, options)
    return Pair(tuple(samples[base.name]), tuple(samples[head.name])), time.monotonic() - start


@contextmanager
def _blame(contender: Contender) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise ContenderError(contender.name, error) from None


def _alternate(order: list[Contender], options: Options) -> dict[str, list[float]]:
    """One process ends before the next starts, for a device that only one can hold."""
    samples = {}
    for each in order:
        with _blame(each), each.side.job(each.workload) as worker:
            samples[each.name] = list(single.sample(worker, each.workload, options).samples)
    return samples


def _interleave(order: list[Contender]) -> dict[str, list[float]]:
    """Both processes stay alive on one core, and run short blocks in ABBA order."""
    samples: dict[str, list[float]] = {each.name: [] for each in order}
    workers, loops = {}, []
    with ExitStack() as cleanup:
        for each in order:
            with _blame(each):
                workers[each.name] = worker = cleanup.enter_context(each.side.job(each.workload))
                ready = worker.call("interleave", each.workload.timeout, **request(each.workload))
                loops.append(ready["loops"])
        deadline = time.monotonic() + PAIR_SECONDS
        for _ in range(MAX_BLOCKS // 2):
            for each in (*order, *reversed(order)):
                with _blame(each):
                    block = workers[each.name].call(
                        "block", each.workload.timeout, loops=min(loops)
                    )
                samples[each.name].append(block["seconds"])
            if time.monotonic() > deadline:
                break
        for each in order:
            with _blame(each):
                workers[each.name].call("block", each.workload.timeout, loops=0)
    return samples

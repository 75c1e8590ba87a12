"""Turns the host's work in the runs of a phase, and in later steps, into one figure for each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise

from torchgate.model.phases import assumed_length
from torchgate.model.sizes import LEAST_INPUT
from torchgate.model.snapshot import HostTime, Location
from torchgate.worker.passes.phases.stretch import Stretch
from torchgate.worker.probes.input.phase_work import CPU, PhaseWork, Spent, total

# A phase that takes the host longer than this is not run twice.
MAX_REPEATED_SECONDS = 10


def matters(seconds: float, share: float) -> bool:
    return seconds * share > LEAST_INPUT / 4


def needs_second_run(stretch: Stretch, period: float) -> bool:
    """A first run also fills caches."""
    seconds = [total(each, CPU) for each in stretch.spent.values()]
    is_short = sum(seconds) < MAX_REPEATED_SECONDS
    return len(seconds) == 1 and is_short and matters(seconds[0], 1 / period)


def of_phase(host: PhaseWork, stretch: Stretch, period: float, at: Location) -> HostTime:
    """The median run, or the shorter of two."""
    runs = sorted(stretch.spent.values(), key=lambda each: total(each, CPU))
    return host.time_of(runs[(len(runs) - 1) // 2], share=1 / period, phase=at)


def of_stages(host: PhaseWork, steps: Mapping[int, Spent], length: int) -> Iterator[HostTime]:
    """`steps` has one step from each start on."""
    length = length or assumed_length(max(steps, default=0))
    for start, end in pairwise([*sorted(steps), length]):
        share = max(min(end, length) - start, 0) / length
        yield host.time_of(steps[start], share=share, start=start)

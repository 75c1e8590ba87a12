"""Joins the results of ranks that do different work. The slowest decides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from torchgate.model.phases import as_phase, main_figure
from torchgate.model.sizes import SAMPLES, TOKENS
from torchgate.model.snapshot import Note, Result
from torchgate.model.units import rounded, share

# Another rank stands for the job only if it is so many times slower than the first.
SLOWER = 1.02
_MEMORY = ("device_memory", "peak_memory", "reserved_memory")


def joined(first: Result, others: Mapping[int, Result], size: int) -> Result:
    """Ranks that were not measured are taken to be like the first."""
    ranks = {0: first} | {rank: each for rank, each in others.items() if not each.error}
    name = main_figure(as_phase(first.cost))
    work = {rank: as_phase(each.cost).get(name, 0) for rank, each in ranks.items()}
    rank = max(work, key=lambda each: work[each] * (1 if each else SLOWER))
    slowest, notes = ranks[rank], list(first.notes)
    cost = dict(slowest.cost)
    for figure in filter(cost.__contains__, _MEMORY):
        cost[figure] = max(each.cost.get(figure, 0) for each in ranks.values())
    for figure in filter(first.cost.__contains__, (SAMPLES, TOKENS)):
        # A pipeline's later stages get the first one's samples, and count none of their own.
        own = first.cost[figure]
        more = sum(each.cost.get(figure, own) - own for each in ranks.values()) / size
        cost[figure] = rounded(figure, own + more)
    if rank:
        said = f"rank {rank} is the slowest, and the figures are its own"
        said += f": {share(work[rank] / work[0] - 1)} above rank 0" if work[0] else ""
        notes.append(Note("simulation", said, "Every rank waits for it at the next collective."))
    for other, failure in ((rank, each.error) for rank, each in others.items() if each.error):
        said = f"rank {other} may do other work, but could not be measured: it {failure.message}"
        notes.append(Note("simulation", said, "", failure.locations))
    fits = [each.fit for each in ranks.values() if each.fit]
    phases = slowest.phases
    if phases and first.phases and len(first.phases.found) > len(phases.found):
        phases = replace(phases, found=first.phases.found)  # The first rank logs and saves.
    return replace(
        slowest,
        cost=cost,
        notes=tuple(dict.fromkeys((*notes, *slowest.notes))),
        fit=max(fits, key=lambda each: each.needed, default=None),
        phases=phases or first.phases,
        slowest_rank=rank,
    )

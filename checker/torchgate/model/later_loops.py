"""Adds a loop that a script runs after the measured one, as more stages of the run."""

from __future__ import annotations

from dataclasses import replace

from torchgate.model.phases import as_phase, assumed_length
from torchgate.model.sizes import SAMPLES
from torchgate.model.snapshot import Result, Stage


def joined(first: Result, later: Result) -> Result:
    """A loop that cannot run without the one before it is left to the note on loops."""
    if later.error or not (first.phases and later.phases):
        return first
    own, more = first.phases, later.phases
    start = own.length or assumed_length(max((each.start for each in own.stages), default=0))
    cost = as_phase(later.cost) | {n: later.cost[n] for n in (SAMPLES,) if n in later.cost}
    if syncs := later.steady.counts.get("host_syncs"):
        cost["host_syncs"] = sum(syncs) / len(syncs)
    stages = (
        Stage(start, {name: value for name, value in cost.items() if value}, later.loop),
        *(replace(each, start=start + each.start) for each in more.stages),
    )
    length = own.length + more.length if own.length and more.length else 0
    fits = [each.fit for each in (first, later) if each.fit]
    return replace(
        first,
        phases=replace(own, stages=own.stages + stages, length=length),
        fit=max(fits, key=lambda each: each.needed, default=None),
    )

"""A run as its stages: the ordinary step, and then each later one for its share of the steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from torchgate.model.baseline import StoredPhases, StoredStage
from torchgate.model.fields import Number
from torchgate.model.phases import assumed_length
from torchgate.model.sizes import SAMPLES

Cost = Mapping[str, Number]


def weighted(step: Cost, stages: Sequence[StoredStage], length: int) -> list[tuple[Cost, float]]:
    """Each stage's cost, with its share. `step` has a phase's names, and the samples."""
    length = length or assumed_length(max((each.start for each in stages), default=0))
    starts = [0, *(min(each.start, length) for each in stages), length]
    shares = (max(end - start, 0) / length for start, end in pairwise(starts))
    return list(zip([step, *(each.cost for each in stages)], shares, strict=True))


def average(parts: Sequence[tuple[Cost, float]], name: str) -> float:
    """For as many samples as an ordinary step has."""
    ordinary = parts[0][0].get(SAMPLES) or 1
    samples = sum(cost.get(SAMPLES, ordinary) * share for cost, share in parts)
    return sum(cost.get(name, 0) * share for cost, share in parts) * ordinary / (samples or 1)


def seconds(step: float, with_input: float, phases: StoredPhases | None) -> float | None:
    """Of all steps and phases, if the script says how many steps there are."""
    if not (phases and phases.length):
        return None
    least = with_input if with_input > step else 0
    parts = weighted({"time": step}, phases.stages, phases.length)
    steps = sum(max(cost.get("time", 0), least) * share for cost, share in parts)
    periodic = (e.cost.get("time", 0) * (phases.length // e.period) for e in phases.found)
    return phases.length * steps + sum(periodic)

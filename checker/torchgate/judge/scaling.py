"""Scales an earlier measurement to the samples and the shapes of a later one.

Shapes that vary. Time, FLOPs and bytes are fitted as straight lines in the input's elements, and
the two sides are compared at one size. The mean size is taken over all batches that the search for
phases sees. A difference within 3.5 standard errors is put down to the seed or the order. A larger
one, as from longer padding, counts in full.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from torchgate.model.baseline import Baseline, StoredPhases
from torchgate.model.fields import Number
from torchgate.model.sizes import (
    BATCHES,
    CHANCE,
    LARGEST,
    MEAN,
    RESIDUAL,
    SAMPLES,
    SIZE,
    beyond_chance,
    samples_ratio,
)
from torchgate.model.summary import family
from torchgate.model.units import rounded
from torchgate.rules import FIGURES

_Cost = Mapping[str, Number]
# The share of a correction for shapes that may be wrong, since cost is not linear in them.
CURVATURE = 0.2
# These are judged for each sample. Each follows the shapes as the figure beside it does.
_PER_SAMPLE = {
    **dict.fromkeys(("step_time", "device_time", "host_time"), "step_time"),
    **dict.fromkeys(("kernel_time", "exposed_time", "basis_time"), "step_time"),
    **dict.fromkeys(("flops", "traced_flops", "repeated_flops"), "flops"),
    **dict.fromkeys(("bytes_moved", "compiled_bytes"), "bytes_moved"),
}
# These may also follow the size of one batch.
_MEMORY = frozenset(
    {"device_memory", "peak_memory", "reserved_memory", "compiled_memory", "joined_memory"}
    | {"saved_bytes", "output_bytes", "replicated_bytes"}
)
# These are wrong at any size of a step.
_UNSCALED = frozenset({"compiles", "dynamo_recompiles", "memory_growth", "aliased_bytes"})


def scaled(old: Baseline, new: Baseline) -> Baseline:
    """Work is scaled in proportion. Any other figure may lie anywhere from its value to that."""
    if not (old.cost.get(SAMPLES) and new.cost.get(SAMPLES)):
        return old
    scale = _Scale(old.cost, new.cost)
    if scale.samples == scale.batches == scale.shapes == scale.largest == 1 and not scale.residual:
        return old
    steps = (new.steps or 1) / (old.steps or 1)
    factors: dict[str, float] = {}
    for before, after, span in (
        (old.counters, new.counters, steps),
        (old.fallback_ops, new.fallback_ops, steps),
        (old.cost, new.cost, 1),
    ):
        for name in (each for each in before if before[each] and family(each) == each):
            least, most = scale.bounds(name)
            factors[name] = min(max(after.get(name, 0) / (before[name] * span), least), most)
    factors[SAMPLES] = scale.samples
    time = factors.get("step_time", scale.samples)
    factors |= {name: time for name, like in _PER_SAMPLE.items() if like == "step_time"}
    factors["ops"] = factors.get("dispatched_ops", factors.get("traced_ops", 1))

    def times(figures: _Cost) -> dict[str, Number]:
        own = {name: factors.get(family(name), 1) for name in figures}
        return {k: n if own[k] == 1 else rounded(k, n * own[k]) for k, n in figures.items()}

    return replace(
        old,
        counters=times(old.counters),
        fallback_ops=times(old.fallback_ops),
        cost=times(old.cost),
        sites=tuple(replace(each, figures=times(each.figures)) for each in old.sites),
        phases=old.phases and _scaled_phases(old.phases, scale.samples, new),
    )


def _scaled_phases(phases: StoredPhases, samples: float, new: Baseline) -> StoredPhases:
    found = (
        replace(each, period=round(each.period / samples, 2) or each.period)
        if _keeps_pace(each.period, samples, new)
        else each
        for each in phases.found
    )
    stages = (
        replace(each, cost={k: n * (1 if k in _MEMORY else samples) for k, n in each.cost.items()})
        for each in phases.stages
    )
    return replace(phases, found=tuple(found), stages=tuple(stages))


def _keeps_pace(period: Number, samples: float, new: Baseline) -> bool:
    """Whether a phase still comes after as many samples, as an epoch's end does."""
    later = new.phases.found if new.phases else ()
    return all(each.period != period for each in later) and any(
        abs(each.period - period / samples) <= 1 for each in later
    )


class _Scale:
    """Later over earlier."""

    def __init__(self, old: _Cost, new: _Cost) -> None:
        self.old, self.new = old, new
        self.samples = samples_ratio(old, new)
        self.batches = _ratio(BATCHES, old, new)
        # What the steady steps' inputs differ by, apart from what lasts through the run.
        self.shapes, self.largest = 1.0, 1.0
        self.residual = CHANCE * math.hypot(*(e.get(f"{SIZE}.{RESIDUAL}", 0) for e in (old, new)))
        if any(f"{SIZE}.{MEAN}" in each for each in (old, new)):
            lasting = beyond_chance(SIZE, old, new, self.samples)
            self.shapes = _ratio(SIZE, old, new) / lasting
            self.largest = _ratio(f"{SIZE}.{LARGEST}", old, new)
        if _ratio(SIZE, old, new) == self.largest == 1:
            self.residual = 0

    def bounds(self, name: str) -> tuple[float, float]:
        figure = FIGURES.get(name)
        if name in _UNSCALED or name in (SAMPLES, SIZE) or (figure and figure.scope == "run"):
            return 1, 1
        if like := _PER_SAMPLE.get(name):
            keys = f"{SIZE}.{like}", f"{SIZE}.flops"
            share = next((e[key] for key in keys for e in (self.old, self.new) if key in e), 1)
            shift = share * (self.shapes - 1)
            doubt = CURVATURE * abs(shift) + self.residual
            return self.samples * (1 + shift - doubt), self.samples * (1 + shift + doubt)
        if name == "reserved_memory" and self.largest * self.shapes != 1:
            return 0, math.inf  # It depends on the order in which the shapes came.
        ratios = [1, self.samples, self.batches]
        if name in _MEMORY:
            ratios += self.samples / self.batches, self.largest, self.largest**2
        elif figure and (figure.unit != "count" or name == "converted_elements"):
            ratios.append(self.samples * self.shapes)
        return min(ratios), max(ratios)


def _ratio(name: str, old: _Cost, new: _Cost) -> float:
    return new[name] / old[name] if old.get(name) and new.get(name) else 1.0

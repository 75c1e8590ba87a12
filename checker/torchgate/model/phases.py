"""What the search for periodic work, its judge and its reports agree on."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import groupby

from torchgate.model.fields import Number
from torchgate.model.snapshot import Phase
from torchgate.model.units import KIB, Unit, amount
from torchgate.model.workload import Workload

# The name of the search among a result's probes.
SEARCH = "phases"
# In `methods`: the revision of the search.
SEARCH_REVISION = 2
# In a live phase's cost on a TPU: the bytes that it needs whatever the compiler does.
CERTAIN_MEMORY = "certain_memory"
# Work that comes more often is part of the ordinary step.
MIN_PERIOD = 5
# So little work makes no phase, and no rise in one.
FEW_OPS, FEW_BYTES = 12, 256 * KIB
# A run of so many ordinary steps is long enough, though a longer one may follow.
_ENOUGH_STEPS = 7
# A phase's figures: each one's label and unit, and the figures of a step that make it up.
FIGURES: dict[str, tuple[str, Unit, tuple[str, ...]]] = {
    "time": ("estimated time", "seconds", ("step_time",)),
    "flops": ("FLOPs", "flops", ("flops",)),
    "ops": ("ops", "count", ("dispatched_ops", "traced_ops", "compiled_ops")),
    "bytes_moved": ("bytes moved", "bytes", ("bytes_moved",)),
    "host_syncs": ("host syncs", "count", ("host_syncs",)),
    "compiles": ("compiles", "count", ("compiles", "dynamo_recompiles")),
    "device_memory": ("device memory", "bytes", ("device_memory",)),
}


def as_phase(step: Mapping[str, Number]) -> dict[str, Number]:
    """A step's figures under a phase's names. On XLA a phase has only the FLOPs that it traces."""
    figures = {**step, "flops": step["traced_flops"]} if "traced_flops" in step else step
    return {
        name: sum(figures.get(part, 0) for part in parts)
        for name, (_, _, parts) in FIGURES.items()
        if any(part in figures for part in parts)
    }


def main_figure(step: Mapping[str, Number]) -> str:
    """Of a step's figures under a phase's names, the one that best stands for its cost."""
    return next((name for name in ("time", "flops") if step.get(name)), "ops")


def assumed_length(start: int) -> int:
    """Of a run that does not say how long it is, and whose last stage starts at this step."""
    return max(10_000, 10 * start)


def when(phase: Phase) -> str:
    return f"every {amount(phase.period)} steps, at {phase.at.file}:{phase.at.line}"


def costs(cost: Mapping[str, Number]) -> str:
    return ", ".join(
        f"{label} {amount(cost[name], unit)}"
        for name, (label, unit, _) in FIGURES.items()
        if cost.get(name)
    )


def with_ordinary_steps(workload: Workload, busy: Collection[int]) -> Workload:
    """Narrows its steady steps to a run without a phase, as early as can be."""
    steady = range(workload.warmup, workload.warmup + workload.steps)
    runs = [list(run) for is_busy, run in groupby(steady, busy.__contains__) if not is_busy]
    if not runs:
        first = next(n for n in range(steady.stop, steady.stop + len(busy) + 1) if n not in busy)
        return replace(workload, warmup=first, steps=1)
    enough = min(max(map(len, runs)) - 1, _ENOUGH_STEPS)
    run = next(each for each in runs if len(each) >= enough)
    return replace(workload, warmup=run[0], steps=len(run))

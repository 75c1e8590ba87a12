"""The cost of a phase, from the parts of the trace in which it ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from torchgate.analysis import gpu_time
from torchgate.analysis.cuda_calls import stalls_of
from torchgate.analysis.flops import FLOPS
from torchgate.analysis.memory import device_memory
from torchgate.analysis.op_counts import OPS
from torchgate.analysis.sites import with_sites
from torchgate.analysis.traffic import TRAFFIC
from torchgate.estimate import timeline
from torchgate.model.phases import FIGURES, as_phase
from torchgate.model.snapshot import Location, Phase, Result
from torchgate.model.summary import family
from torchgate.model.units import rounded
from torchgate.model.workload import Workload
from torchgate.trace.entries import Tally
from torchgate.trace.lines import LineCosts
from torchgate.trace.trace import Segment, Trace

MAX_LINES = 3


def counts(segment: Segment, lines: LineCosts) -> Counter[str]:
    """Its FLOPs, ops, bytes and syncs, under a phase's names. A lazy device moves no bytes yet."""
    analyses = (OPS, FLOPS) if segment.device == "xla" else (OPS, FLOPS, TRAFFIC)
    step = {k: v for each in analyses for k, v in each.measure(segment, lines).cost.items()}
    found = Counter(as_phase(step))
    for entry, times in segment.counted:
        is_sync = isinstance(entry, Tally) and entry.figure == "host_syncs"
        syncs = times * (entry.amount if is_sync else stalls_of(entry)["host_syncs"])  # type: ignore[union-attr]
        found["host_syncs"] += syncs
        lines.add(entry.stack, "host_syncs", syncs)
    return found


def measured(
    phase: Phase, runs: Sequence[range], trace: Trace, step: Result, workload: Workload
) -> Phase:
    """`phase` has only the figures that a live device gave. Its peak counts if above the step's."""
    cost, lines = Counter(phase.cost), LineCosts()
    for run in runs:
        cost.update(counts(segment := Segment(trace, [run]), lines))
        if workload.chip and not workload.chip.tpu:
            (events,) = gpu_time.steps_of(segment, workload.chip, {})
            cost["time"] += timeline.step_time(events)  # type: ignore[assignment]
            if (peak := device_memory(segment)) > step.cost.get("device_memory", 0):
                cost["device_memory"] = max(cost["device_memory"], peak)
    kept = {n: rounded("step_time" if n == "time" else n, cost[n]) for n in FIGURES if cost[n]}
    return replace(phase, cost=kept, lines=_costly_lines(lines, trace))


def _costly_lines(lines: LineCosts, trace: Trace) -> tuple[Location, ...]:
    """For each figure, the innermost line that has most of it."""
    sites = with_sites(Result("", ""), lines, 1, trace.sources.__getitem__).sites
    places: dict[tuple[str, int], Location] = {}
    for name in ("flops", "host_syncs", "ops"):
        shares = [
            (sum(n for k, n in (site.own or site.figures).items() if family(k) == name), site.at)
            for site in sites
            if not site.depth
        ]
        share, at = max(shares, key=lambda each: each[0], default=(0, None))
        if share and at:
            places.setdefault((at.file, at.line), replace(at, note=f"most {FIGURES[name][0]} at"))
    return tuple(places.values())[:MAX_LINES]

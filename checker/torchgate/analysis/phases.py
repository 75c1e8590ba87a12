"""The cost of a phase or a stage, from the parts of the trace in which it ran."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torchgate.analysis import gpu_time
from torchgate.analysis.cuda_calls import stalls_of
from torchgate.analysis.flops import FLOPS
from torchgate.analysis.memory import device_memory
from torchgate.analysis.op_counts import OPS
from torchgate.analysis.samples import Consumed
from torchgate.analysis.sites import with_sites
from torchgate.analysis.traffic import TRAFFIC
from torchgate.estimate import timeline
from torchgate.estimate.events import Event
from torchgate.model.fields import Number
from torchgate.model.phases import FIGURES, as_phase
from torchgate.model.sizes import SAMPLES
from torchgate.model.snapshot import Location, Phase, Result, Stage
from torchgate.model.summary import family
from torchgate.model.units import rounded
from torchgate.model.workload import Workload
from torchgate.trace.entries import Tally
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Stack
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
) -> tuple[Phase, list[Event]]:
    """`phase` has only the figures that a live device gave. Its peak counts if above the step's.

    The kernels that have no price come second.
    """
    cost, unpriced = _cost(phase.cost, runs, trace, workload, lines := LineCosts(), {})
    if cost.get("device_memory", 0) <= step.cost.get("device_memory", 0):
        cost.pop("device_memory", None)
    return replace(phase, cost=cost, lines=_costly_lines(lines, trace)), unpriced


def measured_stage(
    stage: Stage, run: range, trace: Trace, step: Result, workload: Workload
) -> tuple[Stage, list[Event]]:
    """A call of the model that only this stage makes is work, and not samples."""
    steady = Segment(trace, [trace.steps[n] for n in trace.steady])
    lines = LineCosts()
    cost, unpriced = _cost(stage.cost, [run], trace, workload, lines, trace.lines.python_calls)
    ordinary, segment = Consumed(steady), Segment(trace, [run])
    own = Consumed(segment, ordinary.lines).samples() or Consumed(segment).samples()
    if SAMPLES in step.cost:
        usual = 0 if isinstance(workload.samples, int) else ordinary.samples()
        ratio = own / usual if own and usual else 1
        cost[SAMPLES] = rounded(SAMPLES, step.cost[SAMPLES] * ratio)
    counts(Segment(trace, steady.steps[:1]), before := LineCosts())
    return replace(stage, cost=cost, lines=_costly_lines(lines, trace, before)), unpriced


def _cost(
    live: Mapping[str, Number],
    runs: Sequence[range],
    trace: Trace,
    workload: Workload,
    lines: LineCosts,
    python_calls: Mapping[Stack, int],
) -> tuple[dict[str, Number], list[Event]]:
    cost, unpriced = Counter(live), list[Event]()
    for run in runs:
        cost.update(counts(segment := Segment(trace, [run]), lines))
        if workload.chip and not workload.chip.tpu:
            (events,) = gpu_time.steps_of(segment, workload.chip, python_calls)
            cost["time"] += timeline.step_time(events)  # type: ignore[assignment]
            unpriced += (each for each in events if each.cost.unknown)
            cost["device_memory"] = max(cost["device_memory"], device_memory(segment))
    own = {n: rounded("step_time" if n == "time" else n, cost[n]) for n in FIGURES if cost[n]}
    return own, unpriced


def _costly_lines(
    lines: LineCosts, trace: Trace, before: LineCosts | None = None
) -> tuple[Location, ...]:
    """For each figure, the innermost line that has most of it, or most beyond what it had."""

    def shares(own: LineCosts) -> dict[str, Counter[Location]]:
        found: dict[str, Counter[Location]] = defaultdict(Counter)
        for site in with_sites(Result("", ""), own, 1, trace.sources.__getitem__).sites:
            for name, amount in (site.own or site.figures).items() if not site.depth else ():
                found[family(name)][site.at] += amount  # type: ignore[assignment]
        return found

    now, earlier = shares(lines), shares(before or LineCosts())
    places: dict[tuple[str, int], Location] = {}
    for name in ("flops", "host_syncs", "ops"):
        for at, _ in (now[name] - earlier[name]).most_common(1):
            note = f"{'more' if before else 'most'} {FIGURES[name][0]} at"
            places.setdefault((at.file, at.line), replace(at, note=note))
    return tuple(places.values())[:MAX_LINES]

"""Puts the host's measured work on the timeline, to learn how much of it the chip's work hides."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from torchgate.analysis import gpu_time
from torchgate.estimate import host, timeline, waiting
from torchgate.model.baseline import InputCost
from torchgate.model.sizes import (
    IN_PHASES,
    INPUT_TIME,
    LEAST_INPUT,
    LEAST_START,
    SAMPLES,
)
from torchgate.model.snapshot import CpuTime, HostTime, Input, Location, Phases, Result
from torchgate.model.summary import line_digest
from torchgate.model.units import rounded
from torchgate.model.workload import Workload
from torchgate.trace.entries import HOST_WORK, Op, Tally
from torchgate.trace.trace import Segment

# A later step is measured twice at most, so only so many times the ordinary CPU time counts.
MIN_GROWTH = 3


def with_slack(result: Result, segment: Segment, workload: Workload) -> Result:
    if not (result.input and (step := result.cost.get("step_time"))):
        return replace(result, input=None)
    cost = result.input.cost
    slack = max(step - result.cost.get("host_time", 0), 0)
    if workload.device == "xla":
        # A read waits for the program, so that the host's next work leaves the chip idle.
        slack *= not all(result.steady.counts.get("host_syncs", [0]))
    elif cost.host + cost.host_sleep > LEAST_INPUT:
        slack = _slack(segment, workload, step)
    compiles = sum(result.warmup.counts.get("compiles", ())) * host.COMPILE
    start = round(cost.start + compiles) * (cost.start + compiles > LEAST_START)
    if waiting.input_time(cost) <= LEAST_INPUT:  # So that the snapshot is the same in each run.
        return _with_input(result, Input(InputCost(start=start)))
    own = replace(cost, slack=slack, machine=result.environment.machine, start=start)
    return _with_input(result, replace(result.input, cost=own))


def with_periodic(result: Result) -> Result:
    """Moves the host's work in phases and later stages to the input."""
    if not (result.phases and result.phases.host):
        return result
    found, phases = result.phases.host, replace(result.phases, host=())
    result = replace(result, phases=phases)
    if not result.input:
        return result
    cost = result.input.cost
    cpu = sleep = slack = 0.0
    lines: dict[Location, float] = {}
    for each in found:
        seconds, hidden = each.cpu + each.sleep, _hidden(each, result, phases, cost)
        if hidden is not None:
            cpu, sleep = cpu + each.share * each.cpu, sleep + each.share * each.sleep
            slack += each.share * min(hidden, seconds)
        if hidden is not None and seconds > hidden:
            lines |= dict.fromkeys(each.lines[:2], each.share * (seconds - hidden))
    if cpu + sleep <= LEAST_INPUT / 4:
        return result
    own = replace(
        cost,
        periodic=cpu,
        periodic_sleep=sleep,
        periodic_slack=slack,
        periodic_reference=max(found, key=lambda each: each.share * each.cpu).reference,
        machine=result.environment.machine,
        lines=cost.lines | {line_digest(at) + IN_PHASES: seconds for at, seconds in lines.items()},
    )
    longest = tuple(sorted(lines, key=lambda at: -lines[at]))
    return _with_input(result, replace(result.input, cost=own, periodic_lines=longest))


def _hidden(work: HostTime, result: Result, phases: Phases, cost: InputCost) -> float | None:
    """The seconds of it that the chip's work may hide, or that the ordinary step has too.

    None for a later step that is like the ordinary one.
    """
    step = result.cost["step_time"]
    if work.phase:
        return step + sum(e.cost.get("time", 0) for e in phases.found if e.at == work.phase)
    stage = next((e.cost for e in reversed(phases.stages) if e.start <= work.start), {})
    samples = result.cost.get(SAMPLES) or 1
    ordinary = max(waiting.ordinary_input_time(cost), LEAST_INPUT)
    ordinary *= stage.get(SAMPLES, samples) / samples
    noise = MIN_GROWTH * max(work.reference / (cost.reference or math.inf), 1)
    has_grown = work.cpu / noise + work.sleep > 1.1 * ordinary
    return max(stage.get("time", step), ordinary) if has_grown else None


def with_round(result: Result, later: Input) -> Result:
    """A later process measures only the ordinary step. Interference only ever adds time.

    The machine's speed may change within a round, so each part keeps its own least time.
    """
    assert result.input
    old, parts = result.input, {}
    # An input that is too short to count has no parts.
    for name, part in old.parts.items() if later.parts else ():
        least = min(part, later.parts.get(name, part), key=lambda each: each.seconds)
        parts[name] = replace(least, share=part.share)
    lines = {line: min(n, later.cost.lines.get(line, n)) for line, n in old.cost.lines.items()}
    # A loop that polls sleeps more often while others are slow.
    sleeps = {
        n: min(getattr(e.cost, n) for e in (old, later)) for n in ("host_sleep", "loading_sleep")
    }
    cost = with_parts(replace(old.cost, lines=lines, **sleeps), parts.values())
    return _with_input(result, replace(old, cost=cost, rounds=old.rounds + 1, parts=parts))


def with_parts(cost: InputCost, parts: Collection[CpuTime]) -> InputCost:
    """Sums their CPU time. The reference is that of the workers or the main thread, the slower."""
    own, theirs = ([e for e in parts if e.in_workers == side] for side in (False, True))
    cost = replace(cost, host=sum(_seconds(own)), loading=sum(_seconds(theirs)))
    slower = theirs if waiting.loading_time(cost) > cost.host else own
    if not any(weights := _seconds(slower)):
        return cost
    return replace(cost, reference=statistics.fmean([e.reference for e in slower], weights))


def _seconds(parts: list[CpuTime]) -> list[float]:
    return [each.share * each.seconds for each in parts]


def _with_input(result: Result, found: Input) -> Result:
    seconds = waiting.input_time(found.cost)
    own = {INPUT_TIME: rounded(INPUT_TIME, seconds)} if seconds > LEAST_INPUT else {}
    cost = {name: n for name, n in result.cost.items() if name != INPUT_TIME} | own
    return replace(result, input=found, cost=dict(sorted(cost.items())))


def _slack(segment: Segment, workload: Workload, step: float) -> float:
    """With far more work at the same lines, the step grows by all of that but the slack."""
    assert workload.chip
    trace, much = segment.trace, 10 * step
    work = [e for e in trace.entries if isinstance(e, Tally) and e.figure == HOST_WORK]
    total = sum(each.amount for each in work)
    calls = Counter(trace.lines.python_calls)
    for each in work:
        calls[each.stack] += round(much * each.amount / total / host.PYTHON_CALL)
    steps = gpu_time.steps_of(segment, workload.chip, calls)
    longer = timeline.step_time([event for each in steps for event in each]) / len(steps)
    # The estimate has a price for torch's ops on the host, which were now measured too.
    lines = {each.stack[:1] for each in work}
    priced = sum(
        times * gpu_time.work_on_host(entry.call)
        for entry, times in segment.counted
        if isinstance(entry, Op) and entry.stack[:1] in lines
    )
    return max(step + much - longer, 0) + priced / len(segment.steps)

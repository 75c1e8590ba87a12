"""Puts the host's measured work on the timeline, to learn how much of it the chip's work hides."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from torchgate.analysis import gpu_time
from torchgate.estimate import host, timeline, waiting
from torchgate.model.baseline import InputCost
from torchgate.model.sizes import INPUT_TIME, LEAST_INPUT, LEAST_START
from torchgate.model.snapshot import Input, Result
from torchgate.model.units import rounded
from torchgate.model.workload import Workload
from torchgate.trace.entries import HOST_WORK, Op, Tally
from torchgate.trace.trace import Segment


def with_slack(result: Result, segment: Segment, workload: Workload) -> Result:
    if not (result.input and (step := result.cost.get("step_time"))):
        return replace(result, input=None)
    (cost,) = result.input.rounds
    slack = max(step - result.cost.get("host_time", 0), 0)
    if workload.device == "xla":
        # A read waits for the program, so that the host's next work leaves the chip idle.
        slack *= not all(result.steady.counts.get("host_syncs", [0]))
    elif cost.host + cost.host_sleep > LEAST_INPUT:
        slack = _slack(segment, workload, step)
    compiles = sum(result.warmup.counts.get("compiles", ())) * host.COMPILE
    start = round(cost.start + compiles) * (cost.start + compiles > LEAST_START)
    if waiting.input_time(cost) <= LEAST_INPUT:  # So that the snapshot is the same in each run.
        return with_input(result, Input((InputCost(start=start),)))
    own = replace(cost, slack=slack, machine=result.environment.machine, start=start)
    return with_input(result, replace(result.input, rounds=(own,)))


def with_input(result: Result, found: Input) -> Result:
    seconds = min(map(waiting.input_time, found.rounds))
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

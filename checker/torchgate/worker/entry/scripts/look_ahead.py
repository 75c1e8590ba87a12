"""Counts a script's steps, and then lets it run on to see whether another loop follows."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from torchgate.model.messages import Count, Counted, LookAhead
from torchgate.model.snapshot import Note
from torchgate.worker.entry.scripts import runner
from torchgate.worker.entry.scripts.loops import Loops
from torchgate.worker.passes import counting, timing
from torchgate.worker.passes.stepping import Halted, Plan, Steps
from torchgate.worker.process.channel import Channel

MAX_STEPS = 1000


def count(request: Count, channel: Channel) -> tuple[Note, ...]:
    """The counts are sent first, so that nothing that the script does later can lose them."""
    workload, loops = request.workload, Loops()

    def plan(counting: Plan[tuple[Counted, bool]]) -> Plan[tuple[Note, ...]]:
        counted, can_go_on = yield from counting
        steady = loops.steps[workload.warmup : workload.warmup + workload.steps]
        at = next(iter(steady[-1].location()), None)
        known = () if workload.loop else tuple(loops.notes(steady))
        result = replace(counted.result, loop=at, notes=counted.result.notes + known)
        channel.answer(replace(counted, result=result))
        ahead = channel.next_request()
        assert isinstance(ahead, LookAhead)
        if workload.loop:
            return ()
        timing.silence()
        deadline = time.monotonic() + ahead.seconds
        try:
            for _ in range(MAX_STEPS if can_go_on else 0):
                if time.monotonic() >= deadline or loops.has_passed(steady[-1]):
                    break
                yield Steps(1)
        except Halted:
            pass
        return tuple(loops.notes(steady))

    def run(device: Any, counting: Plan[tuple[Counted, bool]]) -> Any:
        return runner.run(workload, device, plan(counting), loops)

    notes: tuple[Note, ...] = counting.count(request, run, channel.report_progress)
    return notes

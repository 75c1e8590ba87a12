"""What a job on a virtual chip is estimated to achieve, beside what it did before."""

from __future__ import annotations

from torchgate.judge.methods import align
from torchgate.model import unpriced, whole_run
from torchgate.model.report import Estimated, Throughput
from torchgate.model.sizes import SAMPLES, TOKENS
from torchgate.model.snapshot import Result
from torchgate.model.summary import stored_phases, summarise
from torchgate.model.units import rounded
from torchgate.rules import input_times
from torchgate.rules.rule import Case
from torchgate.rules.weights import STEP_TIME


def estimated(case: Case) -> Estimated:
    result, old = case.result, summarise(case.base) if case.base else case.baseline
    aligned = align(old, summarise(result), case) if old else None
    outdated = aligned.outdated if aligned else ()
    before = {name: n for name, n in old.cost.items() if name not in outdated} if old else {}
    sides = input_times.deciding(result, case.baseline, case.settings)
    now, earlier, run = throughput(result), None, None
    if old and aligned and now and (step := before.get(STEP_TIME)):
        scaled = aligned.sides.before[STEP_TIME]
        totals = sides.totals(scaled) if sides else (scaled, result.cost[STEP_TIME])
        now = throughput(result, totals[1])
        run = whole_run.seconds(step, totals[0] * step / scaled, old.phases)
        if SAMPLES in result.cost and before.get(SAMPLES):
            earlier = result.cost[SAMPLES] / totals[0]
    return Estimated(
        result.cost.get(STEP_TIME),
        before.get(STEP_TIME),
        result.cost.get("device_memory"),
        before.get("device_memory"),
        result.fit.capacity if result.fit else None,
        unpriced.share(result.cost),
        now,
        earlier and round(earlier, 2),
        run and rounded(STEP_TIME, run),
    )


def throughput(result: Result, total: float = 0) -> Throughput | None:
    """A wait within the input's tolerance is left out, since it would never be the same twice."""
    if not (step := result.cost.get(STEP_TIME)):
        return None
    side = input_times.side_of(result)
    total = total or (side.total if side and side.waits else step)
    samples, tokens = (result.cost.get(name) for name in (SAMPLES, TOKENS))
    run = whole_run.seconds(step, total, stored_phases(result.phases) if result.phases else None)
    return Throughput(
        samples and round(samples / total, 2),
        tokens and round(tokens / total, 2),
        rounded(STEP_TIME, total - step),
        run and rounded(STEP_TIME, run),
        result.phases.length if result.phases else 0,
    )

"""Turns a sweep's results into rows, and ranks them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchgate.estimate import RANGES
from torchgate.judge import workload
from torchgate.judge.estimated import throughput
from torchgate.model import unpriced
from torchgate.model.chips import device_of_chip
from torchgate.model.policy import Policy
from torchgate.model.snapshot import Result
from torchgate.model.sweep import Combination, SweepRun
from torchgate.model.units import rounded
from torchgate.rules.does_not_fit import DoesNotFit

_HOUR = 3600


def row(combination: Combination, result: Result, chips: int, price: float) -> SweepRun:
    params = {
        k: int(v) if re.fullmatch(r"0|[1-9][0-9]{0,14}", v) else v for k, v in combination.params
    }
    run, cost = SweepRun(combination.virtual, chips, dict(params)), result.cost
    if error := result.error:
        place = "".join(f" at {at.file}:{at.line}" for at in error.locations[:1])
        return replace(run, notes=(f"{error.message}{place}. {error.advice}".rstrip(". "),))
    if not (result.fit and (own := throughput(result))):
        return replace(run, notes=(f"has no estimate: {'; '.join(result.unavailable.values())}",))
    parts = {name.partition(".")[2]: n for name, n in cost.items() if name.startswith("step_time.")}
    hourly = price * chips / _HOUR
    return replace(
        run,
        fits=result.fit.needed <= result.fit.capacity,
        step_time=cost["step_time"],
        samples_per_second=own.samples,
        device_memory=max(result.fit.needed, cost.get("device_memory", 0)),
        capacity=result.fit.capacity,
        bound="input" if own.wait else max(parts, key=parts.__getitem__, default=""),
        run_time=own.run_time,
        cost=_money(hourly * (own.run_time or 0)),
        cost_per_million_samples=_money(hourly * 1e6 / (own.samples or math.inf)),
        notes=tuple(_notes(result, chips)),
    )


def _money(amount: float) -> float | None:
    return rounded("step_time", amount) or None


def _notes(result: Result, chips: int) -> Iterator[str]:
    case = workload.case_of(result, None, Policy())
    yield from (each.finding.message for each in DoesNotFit().judge(case))
    if chips > 1 and not result.cost.get("collectives"):
        yield "its steps have no collective, so the chips do not train together"
    if unpriced.share(result.cost) >= unpriced.MUCH:
        yield "the step is a lower bound, since much of its work has no price"
    for name, reason in result.unavailable.items():
        yield f"{name} was not measured: {reason}"


def ranked(runs: Sequence[SweepRun]) -> tuple[SweepRun, ...]:
    """A run ties with the first of a place if that one's likely speed is within its own range."""
    able, others = [e for e in runs if e.fits], [e for e in runs if not e.fits]
    by_samples = all(each.samples_per_second for each in able)

    def speed(run: SweepRun) -> float:
        return (run.samples_per_second if by_samples else 1 / (run.step_time or 1)) or 0

    found: list[SweepRun] = []
    place, first = 0, math.inf
    for number, each in enumerate(sorted(able, key=speed, reverse=True), 1):
        least, most = RANGES[device_of_chip(each.virtual)]
        if speed(each) / least < first:
            place, first = number, speed(each) / math.sqrt(least * most)
        found.append(replace(each, place=place))
    return *found, *sorted(others, key=lambda each: each.fits is None)

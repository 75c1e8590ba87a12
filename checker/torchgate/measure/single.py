"""Runs the passes of one workload on one side."""

from __future__ import annotations

import linecache
from dataclasses import replace

import msgspec

from torchgate.measure.options import ROUND_SECONDS, Options
from torchgate.measure.process import Echo, Worker, WorkerError
from torchgate.measure.side import Side, request
from torchgate.model.samples import timing_of
from torchgate.model.snapshot import Failure, Location, Result, Round
from torchgate.model.workload import Workload

# Tracing runs Python for every op, and may run the step once more with torch.compile off.
TRACE_SLOWDOWN = 4


def blank(side: Side, workload: Workload, target: str) -> Result:
    path = str(side.checkout.root / workload.file)
    linecache.checkcache(path)
    at = Location(
        workload.file, workload.line, source=linecache.getline(path, workload.line).strip()
    )
    return Result(workload.name, target, at, "pytest" if workload.pytest else "workload")


def measure(
    side: Side,
    workload: Workload,
    target: str,
    options: Options,
    scratch: str,
    echo: Echo | None = None,
) -> Result:
    empty = blank(side, workload, target)
    try:
        if workload.device != "cpu":
            side.platform(workload.device, workload.env)
        with side.job(workload) as worker:
            reply = worker.call("count", workload.timeout, echo, target=target, **request(workload))
            result = replace(
                msgspec.convert(reply["result"], Result), at=empty.at, origin=empty.origin
            )
            if workload.timing and options.timing:
                # The same process has the step's graphs compiled already.
                result = replace(result, timing=timing_of([sample(worker, workload, options)]))
    except WorkerError as error:
        return replace(empty, error=error.failure)
    if not options.trace:
        return replace(result, unavailable=result.unavailable | {"trace": "--no-trace was given"})
    try:
        with side.job(workload) as worker:
            timeout = TRACE_SLOWDOWN * workload.timeout
            reply = worker.call(
                "trace", timeout, hints=reply["hints"], scratch=scratch, **request(workload)
            )
    except WorkerError as error:
        reason = f"under tracing, the workload {error.failure.message}"
        return replace(result, unavailable=result.unavailable | {"trace": reason})
    traced = msgspec.convert(reply, Result)
    return replace(
        result,
        steady=replace(result.steady, counts=result.steady.counts | traced.steady.counts),
        cost=traced.cost,
        graphs=traced.graphs,
        sites=traced.sites,
        clues=result.clues + traced.clues,
        unavailable=result.unavailable | traced.unavailable,
    )


def sample(worker: Worker, workload: Workload, options: Options) -> Round:
    seconds = min(ROUND_SECONDS, options.budget)
    try:
        reply = worker.call(
            "sample",
            workload.timeout + options.budget,
            seconds=seconds,
            budget=options.budget,
            **request(workload),
        )
    except WorkerError as error:
        raise WorkerError(while_timing(error.failure)) from None
    return msgspec.convert(reply, Round)


def with_another_round(side: Side, workload: Workload, result: Result, options: Options) -> Result:
    assert result.timing
    try:
        with side.job(workload) as worker:
            rounds = [*result.timing.rounds, sample(worker, workload, options)]
    except WorkerError as error:
        return replace(result, error=error.failure)
    return replace(result, timing=timing_of(rounds))


def while_timing(failure: Failure) -> Failure:
    advice = "Timing calls the step many times. If it cannot repeat, set timing=False."
    return replace(
        failure, message=f"{failure.message} (while timing)", advice=failure.advice or advice
    )

"""Times a workload in a process of its own."""

from __future__ import annotations

from dataclasses import replace

from torchgate.measure.options import ROUND_SECONDS, Options
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import Worker, WorkerError
from torchgate.model.messages import Sample
from torchgate.model.samples import timing_of
from torchgate.model.snapshot import Failure, Result
from torchgate.model.timings import Round
from torchgate.model.workload import Workload


def one_round(launcher: Launcher, workload: Workload, options: Options) -> Round:
    return launcher.run(
        workload, lambda worker: _sample(worker, workload, launcher.code, options), timed=True
    )


def _sample(worker: Worker, workload: Workload, code: str, options: Options) -> Round:
    request = Sample(workload, code, min(ROUND_SECONDS, options.budget), options.budget)
    try:
        return worker.call(request, workload.timeout + options.budget)
    except WorkerError as error:
        raise WorkerError(while_timing(error.failure)) from None


def with_another_round(
    launcher: Launcher, workload: Workload, result: Result, options: Options
) -> Result:
    try:
        new = one_round(launcher, workload, options)
    except WorkerError as error:
        return replace(result, error=error.failure)
    return replace(
        result, timing=timing_of([*(result.timing.rounds if result.timing else ()), new])
    )


def while_timing(failure: Failure) -> Failure:
    advice = "Timing calls the step many times. If it cannot repeat, set timing=False."
    return replace(
        failure, message=f"{failure.message} (while timing)", advice=failure.advice or advice
    )

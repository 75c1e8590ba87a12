"""Has a workload's periodic work found and counted, in a process whose writes are all private."""

from __future__ import annotations

from dataclasses import replace

from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import WorkerError
from torchgate.model.messages import Counted, SearchPhases
from torchgate.model.phases import SEARCH
from torchgate.model.snapshot import Phases, Result
from torchgate.model.workload import Workload


def with_phases(
    result: Result, launcher: Launcher, workload: Workload, counted: Counted, timeout: float
) -> tuple[Result, tuple[int, ...]]:
    """Also returns the steps in which a phase falls."""
    if not (workload.script or counted.tests_remainders):
        return replace(result, phases=Phases()), ()

    try:
        found = launcher.run(
            replace(workload, writes=()),
            lambda worker: worker.call(SearchPhases(workload, result.cost), timeout),
            private=True,
        )
    except WorkerError as error:
        reason = (
            f"as it ran on, the workload {error.failure.message}. {error.failure.advice}".rstrip(
                ". "
            )
        )
        unavailable = result.unavailable | {SEARCH: reason}
        unmeasured = result.unmeasured | {SEARCH: SEARCH}
        # This machine cannot keep its writes private, or hold its checkpoint.
        is_refused = error.failure.kind in ("permission-denied", "unprotected", "host-full")
        # Only this pass runs such a function in the sandbox.
        is_refused |= bool(error.failure.subject) and not workload.is_sandboxed
        skipped = (*result.skipped, *[SEARCH] * is_refused)
        return replace(result, unavailable=unavailable, unmeasured=unmeasured, skipped=skipped), ()
    # A phase is counted with torch.compile off, when it may need more than it really does.
    if found.fit and result.fit and not counted.hints.compiled:
        result = replace(result, fit=max(result.fit, found.fit, key=lambda fit: fit.needed))
    return replace(result, phases=found.phases), found.busy_steps

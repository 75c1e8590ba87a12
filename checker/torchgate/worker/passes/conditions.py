"""What a workload's options put around each of its passes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torchgate.model.workload import Workload
from torchgate.worker.process import checkout
from torchgate.worker.simulate import (
    fake_group,
    fast_kernels,
    loggers,
    shapes_only,
    steady_clock,
    turns,
    virtual,
    xla_replica,
)
from torchgate.worker.simulate.gpu import session
from torchgate.worker.simulate.tpu import session as tpu_session
from torchgate.worker.torch_api import compile_caches


@contextmanager
def of(
    workload: Workload, timed: bool = False, counts_instructions: bool = False
) -> Iterator[None]:
    with ExitStack() as cleanup:
        compile_caches.share_compiler_checks(cleanup, checkout.entered().scratch)
        loggers.keep_offline(cleanup)
        compile_caches.always_autotune(cleanup)
        if not (timed or counts_instructions):
            turns.take_turns(cleanup)
        if workload.is_sandboxed and not timed:
            steady_clock.make_steady(cleanup, shows_date=bool(workload.network))
        if workload.device == "cuda":
            fast_kernels.watch(cleanup)
        virtual.begin(workload)
        xla_replica.act_as(workload.rank * (workload.device == "xla"), cleanup)
        if workload.chip and workload.chip.tpu:
            tpu_session.begin(workload, cleanup)
        elif workload.chip:
            cleanup.enter_context(session.running(workload))
        elif workload.ranks and workload.device == "xla":
            xla_replica.set_variables(workload.ranks)
            xla_replica.join(workload.ranks, cleanup)
        elif workload.ranks:
            fake_group.join(workload, cleanup)
        if workload.shapes_only:
            shapes_only.begin(cleanup)
        yield

"""Sets the virtual GPU up for one pass, and says when that pass cannot be trusted."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from torchgate.model.units import amount
from torchgate.model.workload import Workload
from torchgate.virtual.cuda.records import UNMODELLED_WORDS, Kind
from torchgate.worker.errors import NOT_MODELLED_ADVICE, UserError
from torchgate.worker.simulate import absent_weights
from torchgate.worker.simulate.gpu import compiled, nccl, triton_stages
from torchgate.worker.simulate.gpu.host_weights import HostWeights
from torchgate.worker.simulate.gpu.native import gpu


@contextmanager
def running(workload: Workload) -> Iterator[None]:
    gpu().unlimited.value = workload.unlimited_memory
    with ExitStack() as cleanup:
        # On this thread a backward op has the user's stack, and takes its turn at a fixed time.
        cleanup.enter_context(torch.autograd.set_multithreading_enabled(False))
        HostWeights(cleanup)
        absent_weights.stand_in(workload, cleanup, gpu().mark_made_up)
        compiled.follow(cleanup)
        triton_stages.shorten(cleanup)
        nccl.follow(workload, cleanup)
        if workload.ranks:
            nccl.join(workload, cleanup)
        try:
            yield
        except (Exception, SystemExit):
            verify(needs_room=True)
            raise
        verify()


def verify(needs_room: bool = False) -> None:
    """Whatever the program made of the errors that it was given.

    With `needs_room`, running out of the chip's memory counts too.
    """
    gpu().hooks.gpu_settle()
    problems = gpu().problems
    if failure := gpu().failure:
        raise failure
    if found := problems.get(Kind.UNMODELLED):
        inside = f", which {found.op} calls" if found.op else ""
        raise UserError(
            f"was not measured, since {UNMODELLED_WORDS}{found.call}{inside}",
            NOT_MODELLED_ADVICE,
            found.stack,
            "not-modelled",
            found.call,
        )
    if found := problems.get(Kind.NO_ADDRESSES):
        raise UserError(
            f"could not get {amount(found.size, 'bytes')} of address space for the virtual GPU",
            "It is never touched, so lift `ulimit -v` and `ulimit -d`, and allow overcommitting.",
            found.stack,
        )
    if needs_room and not gpu().unlimited.value and (found := problems.get(Kind.OUT_OF_MEMORY)):
        raise UserError("ran out of the chip's memory", "", found.stack, "chip-full")

"""Sets the virtual TPU up for one pass."""

from __future__ import annotations

from contextlib import ExitStack

import torch

from torchgate.model.workload import Workload
from torchgate.worker.simulate import absent_weights, xla_replica
from torchgate.worker.simulate.tpu import pallas, replica, weights

# torch counts a process's devices in a signed byte, and gives each a thread for backward passes.
_MOST_DEVICES = 127


def begin(workload: Workload, cleanup: ExitStack) -> None:
    assert workload.chip and workload.chip.tpu
    if workload.chip.tpu.chips > _MOST_DEVICES:
        cleanup.enter_context(torch.autograd.set_multithreading_enabled(False))
    pallas.follow(cleanup, workload.chip.tpu)
    replica.follow(cleanup, workload.chip.tpu)
    absent_weights.stand_in(workload, cleanup, weights.Zeros(cleanup).add)
    if workload.ranks:
        xla_replica.set_variables(workload.ranks)
        if not workload.script:
            replica.join()

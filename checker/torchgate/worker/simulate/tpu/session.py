"""Sets the virtual TPU up for one pass."""

from __future__ import annotations

from contextlib import ExitStack

from torchgate.model.workload import Workload
from torchgate.worker.simulate import absent_weights, xla_replica
from torchgate.worker.simulate.tpu import pallas, replica, weights


def begin(workload: Workload, cleanup: ExitStack) -> None:
    assert workload.chip and workload.chip.tpu
    pallas.follow(cleanup, workload.chip.tpu)
    replica.follow(cleanup, workload.chip.tpu)
    absent_weights.stand_in(workload, cleanup, weights.Zeros(cleanup).add)
    if workload.ranks:
        xla_replica.set_variables(workload.ranks)
        if not workload.script:
            replica.join()

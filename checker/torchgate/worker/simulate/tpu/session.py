"""Sets the virtual TPU up for one pass."""

from __future__ import annotations

from contextlib import ExitStack

from torchgate.model.chips import Chip
from torchgate.model.workload import Workload
from torchgate.worker.simulate import xla_replica
from torchgate.worker.simulate.tpu import pallas, replica

_chip: Chip | None = None


def chip() -> Chip:
    assert _chip
    return _chip


def begin(workload: Workload, cleanup: ExitStack) -> None:
    global _chip
    assert workload.chip and workload.chip.tpu
    _chip = workload.chip
    pallas.follow(cleanup, workload.chip.tpu)
    replica.follow(cleanup, workload.chip.tpu)
    if workload.ranks:
        xla_replica.set_variables(workload.ranks)
        if not workload.script:
            replica.join()

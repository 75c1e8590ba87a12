"""What a workload's options put around each of its passes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torchgate.model.workload import Workload
from torchgate.worker import fake_group, shapes_only


@contextmanager
def of(workload: Workload) -> Iterator[None]:
    with ExitStack() as cleanup:
        if workload.ranks:
            fake_group.join(workload.ranks, workload.device, cleanup)
        if workload.shapes_only:
            shapes_only.begin(cleanup)
        yield

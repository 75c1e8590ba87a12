"""More is sent from the host to the device."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.model.units import KIB
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.rule import (
    FigureRule,
    Kind,
    Reach,
)


class Upload(FigureRule):
    id = "upload"
    advice = (
        "Build this tensor once in set-up, or compute it on the device. Send a batch in its "
        "smallest type, such as uint8. On XLA a Python number that changes is uploaded too, such "
        "as a learning rate or Adam's step size."
    )
    figures = (
        Figure("transfers_to_device", "transfers to the device"),
        Figure("bytes_to_device", "bytes to the device", "bytes", apart_above=4 * KIB),
        Figure(
            "pageable_copies",
            "uploads from pageable memory",
            advice="A copy from pageable memory is slower, and holds the host. Pin the tensor, as "
            "with a DataLoader's pin_memory=True, and copy it with non_blocking=True.",
        ),
        Figure(
            "blocking_copies",
            "blocking uploads",
            advice="The host waits here until the GPU has done all earlier work. Copy from pinned "
            "memory with non_blocking=True, or make the tensor on the device.",
        ),
    )
    kind = Kind.UPLOADS
    explains = frozenset({Kind.UPLOADS, Kind.SIZE})
    reach = Reach.ANYWHERE

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        blocking = list(self.frequent_count(result, 0.5, "an upload blocks the host {}", 3))
        yield from blocking or self.frequent_count(
            result, 0.5, "an upload is from pageable memory {}", 2
        )

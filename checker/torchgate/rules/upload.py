"""More is sent from the host to the device."""

from __future__ import annotations

from torchgate.model.units import KIB
from torchgate.rules.figure import Figure
from torchgate.rules.rule import (
    FigureRule,
    Kind,
    Reach,
)


class Upload(FigureRule):
    id = "upload"
    advice = (
        "Build this tensor once in set-up, or compute it on the device. On XLA a Python number "
        "that changes is uploaded too, such as a learning rate or Adam's step size."
    )
    figures = (
        Figure("transfers_to_device", "transfers to the device"),
        Figure("bytes_to_device", "bytes to the device", "bytes", apart_above=4 * KIB),
    )
    kind = Kind.UPLOADS
    explains = frozenset({Kind.UPLOADS, Kind.SIZE})
    reach = Reach.ANYWHERE

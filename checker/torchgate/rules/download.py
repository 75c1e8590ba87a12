"""More is copied from the device to the host."""

from __future__ import annotations

from torchgate.rules.figure import Figure
from torchgate.rules.rule import (
    FigureRule,
    Kind,
)


class Download(FigureRule):
    id = "download"
    advice = "Reduce on the device and copy only the result to the host."
    figures = (Figure("bytes_from_device", "bytes from the device", "bytes"),)
    kind = Kind.DOWNLOADS
    explains = frozenset({Kind.SIZE})

"""Numbers that go one at a time from a tensor to Python. The trace's ops show the other way."""

from __future__ import annotations

from torchgate.worker.probes.events import HostRead
from torchgate.worker.probes.probe import Probe


class Conversions(Probe):
    name = "conversions"

    def on_host_read(self, read: HostRead) -> None:
        if read.method == "Tensor.tolist" and read.tensor.dim():
            self.observer.tally(read.stack, "converted_elements", read.tensor.numel())

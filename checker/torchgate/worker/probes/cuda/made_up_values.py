"""The lines at which a steady step may take its path by a value that was made up."""

from __future__ import annotations

from torchgate.analysis.base import Measured
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate.gpu import reads


class MadeUpValues(Probe):
    name = "values"

    def start_steady(self) -> None:
        reads.places = {}
        self.cleanup.callback(setattr, reads, "places", None)

    def finish(self, steps: int) -> Measured:
        return Measured(notes=reads.notes())

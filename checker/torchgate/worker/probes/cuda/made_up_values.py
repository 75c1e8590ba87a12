"""The lines at which a steady step may take its path by a value that was made up."""

from __future__ import annotations

from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.simulate.gpu import reads


class MadeUpValues(Probe):
    name = "values"

    def begin(self, step: Step) -> None:
        reads.places = {} if step.steady else None

    def before_sync(self) -> None:
        found, reads.places = reads.places, None
        for stack in found or ():
            self.observer.tally(stack, "made_up_values")

"""Gives the program's own clocks an estimate of its step, while it runs."""

from __future__ import annotations

from torchgate.worker.probes.probe import Probe, Step


class StepClock(Probe):
    """It estimates the latest watched step when asked, and keeps the first steady one's time."""

    name = "clock"
    serves_phases = True

    def start(self) -> None:
        self.known: float | None = 0.0
        self.is_settled = False

    def end(self, step: Step) -> None:
        if not self.is_settled:
            self.known, self.is_settled = None, step.steady
            self.keep(step)

    def seconds(self) -> float:
        if self.known is None:
            self.known = self.observer.attempt(self, self.estimate) or 0.0
        return self.known

    def keep(self, step: Step) -> None:
        """What `estimate` needs of the step that has just ended."""

    def estimate(self) -> float:
        raise NotImplementedError

"""Ops and bytes that grow in number with every step."""

from __future__ import annotations

from torchgate.analysis.base import Measured
from torchgate.analysis.work import work_in
from torchgate.worker.probes.common.recorder import Ops, Recorder
from torchgate.worker.probes.common.trends import Trend
from torchgate.worker.probes.probe import Probe, Step


class WorkGrowth(Probe):
    """More syncs or collectives are more ops, and more FLOPs are more ops or larger operands."""

    name = "work_growth"
    figures = {"op_growth": 1, "byte_growth": 1}
    needs = (Recorder, Ops)

    def start(self) -> None:
        self.trace = self.observer.probe(Recorder).trace
        self.trends = {figure: Trend() for figure in self.figures}

    def end(self, step: Step) -> None:
        if step.index >= self.observer.warmup:
            work = work_in(self.trace, self.trace.steps[-1])
            self.trends["op_growth"].add(work.ops)
            self.trends["byte_growth"].add(work.bytes)

    def wants_step(self) -> bool:
        wanted = [trend.wants_step() for trend in self.trends.values()]
        return any(wanted)

    def finish(self, steps: int) -> Measured:
        rates = {figure: trend.rates(steps) for figure, trend in self.trends.items()}
        for figure, by_line in rates.items():
            for stack, rate in by_line.items():
                self.observer.lines.add(stack, figure, rate)
        return Measured(cost={figure: sum(each.values()) for figure, each in rates.items()})

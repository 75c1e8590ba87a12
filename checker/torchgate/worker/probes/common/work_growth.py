"""Ops and bytes that grow in number with every step."""

from __future__ import annotations

from collections import Counter

from torchgate.analysis.base import Measured
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.common.trends import Trend
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api.tensors import size


class WorkGrowth(Probe):
    """More syncs or collectives are more ops, and more FLOPs are more ops or larger operands."""

    name = "work_growth"
    figures = {"op_growth": 1, "byte_growth": 1}
    needs = (Dispatch,)

    def start(self) -> None:
        self.trends = {figure: Trend() for figure in self.figures}
        self.ops: Counter[Stack] = Counter()
        self.bytes: Counter[Stack] = Counter()
        self.counting = False

    def start_steady(self) -> None:
        self.counting = True

    def after_op(self, op: Op) -> None:
        if self.counting and not op.is_free:
            self.ops[op.stack] += 1
            if not op.is_view:
                self.bytes[op.stack] += sum(map(size, (*op.inputs, *op.outputs)))

    def end(self, step: Step) -> None:
        for trend, counts in zip(self.trends.values(), (self.ops, self.bytes), strict=True):
            if self.counting:
                trend.add(counts)
            counts.clear()

    def wants_step(self) -> bool:
        wanted = [trend.wants_step() for trend in self.trends.values()]
        return any(wanted)

    def finish(self, steps: int) -> Measured:
        rates = {figure: trend.rates(steps) for figure, trend in self.trends.items()}
        for figure, by_line in rates.items():
            for stack, rate in by_line.items():
                self.observer.lines.add(stack, figure, rate)
        return Measured(cost={figure: sum(each.values()) for figure, each in rates.items()})

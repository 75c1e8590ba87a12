"""Writes the steady steps' ops to a trace, and hands that to the analyses."""

from __future__ import annotations

from functools import cache
from typing import Any, ClassVar

from torchgate.analysis.base import Analysis, Measured
from torchgate.trace import entries
from torchgate.trace.calls import Call
from torchgate.trace.entries import Entry, Trace
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.common.calls import Calls
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.common.origins import Origins
from torchgate.worker.probes.events import CompiledCall, Op
from torchgate.worker.probes.probe import Probe, Step


class Recorder(Probe):
    name = "recorder"
    needs: ClassVar[tuple[type[Probe], ...]] = (Dispatch, Origins)

    def start(self) -> None:
        observer = self.observer
        self.trace = Trace(observer.device)
        self.calls, self.origins = Calls(observer.device), observer.find(Origins)
        self.entries = self.trace.earlier
        self.known: dict[Entry, Any] = {}
        # Of the device's ops so far, for a budget.
        self.ops = self.flops = 0

    def begin(self, step: Step) -> None:
        if step.steady:
            self.trace.steps.append([])
            self.entries = self.trace.steps[-1]

    def end_steady(self) -> None:
        self.entries = []

    def after_op(self, op: Op) -> None:
        if self.observer.step.steady:
            self.record(op, self.calls.of(op))

    def before_compiled_call(self, call: CompiledCall) -> None:
        self.add(entries.CompiledCall(call.stack, call.kernels))

    def finish(self, steps: int) -> Measured:
        self.trace.python_calls = self.observer.lines.python_calls
        self.trace.formula_error = self.calls.formula_error
        return Measured()

    def add(self, entry: Entry) -> None:
        """Equal entries are one object, so a step takes a word for each."""
        self.entries.append(self.known.setdefault(entry, entry))

    def record(self, op: Op, call: Call, *on_a_gpu: Any) -> None:
        if not call.is_free and op.touches(self.trace.device):
            self.ops += 1
            self.flops += call.flops or 0
        maker = self.origins.of(op.inputs[0]) if self.origins and op.inputs else None
        how = op.backward, op.in_other_thread, op.compiled
        inside = op.in_generated_code, op.in_captured_graph
        origins = maker.op if maker else None, self._wide_from(op) if call.widens else ()
        self.add(entries.Op(call, op.stack, *how, *inside, *origins, *on_a_gpu))

    def _wide_from(self, op: Op) -> tuple[Stack, ...]:
        width = op.outputs[0].element_size()
        wide = (t for t in op.inputs if t.is_floating_point() and t.element_size() == width)
        found = (self.origins.of(each) for each in wide if self.origins and each.dim())
        return tuple(each.stack for each in found if each)


@cache
def analysed(analysis: Analysis, *others: type[Probe]) -> type[Probe]:
    """A probe that gives an analysis its trace. It is lost with any of `others` that fails."""

    class Analysed(Probe):
        name, figures = analysis.name, analysis.figures
        needs = (Recorder, *others)

        def finish(self, steps: int) -> Measured:
            return analysis.measure(self.observer.probe(Recorder).trace, self.observer.lines)

    return Analysed

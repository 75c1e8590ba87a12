"""The ops of a step, in and outside torch.compile, with what each line makes and widens."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchgate.model.snapshot import Clue
from torchgate.worker.lines import frames
from torchgate.worker.lines.line_costs import Naming
from torchgate.worker.probes.common.origins import Origins
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.torch_api import names, patches
from torchgate.worker.torch_api.tensors import dtype_name, size, spec


class OpCounts(Probe):
    name = "op_counts"
    uncompiled = "dispatched_ops"
    figures = {"dispatched_ops": 2, "compiled_ops": 2}
    needs = (Origins,)

    def start(self) -> None:
        self.origins = self.observer.probe(Origins)
        self.totals: Counter[str] = Counter()
        self.clues: dict[tuple[str, str, frames.Stack], None] = {}
        patches.COMPILE.wrap(self.cleanup, self._on_compile)
        if self.observer.hints.compiled:
            names.COMPILED_CALL.get()

    def figure_of(self, op: Op) -> str:
        """The figure in which an op counts, if any."""
        observer = self.observer
        if op.is_free or not (observer.step.steady and op.touches(observer.device)):
            return ""
        return "compiled_ops" if op.compiled and observer.hints.compiled else self.uncompiled

    def after_op(self, op: Op) -> None:
        observer = self.observer
        if not (figure := self.figure_of(op)):
            return
        self.totals[figure] += 1
        observer.lines.add_per_step(op.stack, "ops" if figure == self.uncompiled else figure, 1)
        produced = 0 if getattr(op.func, "is_view", False) else sum(map(size, op.fresh))
        observer.lines.add_per_step(op.stack, "result_bytes", produced)
        maker = self.origins.of(op.inputs[0]) if op.inputs else None
        shape = f"{op.name} {spec((op.outputs or op.inputs)[0])} {maker and maker.op}"
        observer.lines.name(op.stack, op.name, Naming.BYTES, produced, shape)
        self._note_widening(op)

    def finish(self, steps: int) -> Measured:
        return Measured(
            cost={name: self.totals[name] / steps for name in self.figures},
            clues=tuple(
                Clue(figure, text, frames.locations(stack, 1)) for figure, text, stack in self.clues
            ),
        )

    def _on_compile(self, compile: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        stack, backend = frames.user_stack(sys._getframe()), kwargs.get("backend", "inductor")
        if kwargs.get("disable"):
            self.clues["compiled_ops", "torch.compile is disabled here.", stack] = None
        elif backend != "inductor" and self.uncompiled == "dispatched_ops":
            text = f"The backend is {getattr(backend, '__name__', backend)} here."
            self.clues["unfused_ops", text, stack] = None
        return compile(*args, **kwargs)

    def _note_widening(self, op: Op) -> None:
        """An op that takes a narrow float and gives a wider one is where an upcast starts."""
        if not op.outputs or not op.outputs[0].is_floating_point():
            return
        width = op.outputs[0].element_size()
        floats = [tensor for tensor in op.inputs if tensor.is_floating_point() and tensor.dim()]
        if all(tensor.element_size() >= width for tensor in floats):
            return
        self.observer.lines.add(op.stack, "upcasts", 1)
        for tensor in floats:
            origin = self.origins.of(tensor) if tensor.element_size() == width else None
            if origin and origin.stack and origin.stack[:1] != op.stack[:1]:
                note = f"the {dtype_name(tensor.dtype)} operand comes from"
                self.observer.lines.relate(op.stack, "wide", frames.location(origin.stack[0], note))


class TracedOpCounts(OpCounts):
    """On a lazy device an op is only added to a graph."""

    uncompiled = "traced_ops"
    figures = {"traced_ops": 2, "compiled_ops": 2}

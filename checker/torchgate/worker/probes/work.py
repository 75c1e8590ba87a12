"""Ops, FLOPs and result bytes, in total and by line, and where each tensor came from."""

from __future__ import annotations

import weakref
from collections import Counter
from dataclasses import dataclass
from typing import Any

from torchgate.worker import frames
from torchgate.worker.frames import Stack
from torchgate.worker.probes import source
from torchgate.worker.probes.ledger import Ledger
from torchgate.worker.probes.op import Op, dtype_name, size, spec

# Bookkeeping that does no work on any device.
_FREE = ("aten::detach", "aten::alias", "aten::lift_fresh", "profiler::", "prim::")


@dataclass(slots=True, eq=False)
class Origin:
    stack: Stack
    op: str
    step: int
    device_bytes: int
    backward: bool


class Work:
    def __init__(self, device: str, ledger: Ledger, compiles: bool) -> None:
        self.device = device
        self.ledger = ledger
        self.compiles = compiles
        self.step = -1
        self.steady = False
        self.totals: Counter[str] = Counter(ops=0, compiled_ops=0)
        self.flops: Counter[str] = Counter(flops=0)
        self.origins: dict[int, tuple[Origin, Any]] = {}

    def origin(self, tensor: Any) -> Origin | None:
        found = self.origins.get(id(tensor))
        return found[0] if found else None

    def on_op(self, op: Op) -> None:
        if op.name == "aten::_propagate_xla_data":
            # What looked like a new tensor was an update in place.
            if origin := self.origin(op.inputs[-1]):
                origin.device_bytes = 0
            return
        if op.name.startswith(_FREE):
            # A detached tensor stands for the one that it came from, as a factory's result does.
            if op.inputs and op.outputs and (origin := self.origin(op.inputs[0])):
                self._remember(op.outputs[0], origin)
            return
        fresh = [tensor for tensor in op.outputs if all(tensor is not own for own in op.inputs)]
        if self.steady and op.touches(self.device):
            self._charge(op, fresh)
        for tensor in fresh:
            held = size(tensor) if tensor.device.type == self.device else 0
            self._remember(tensor, Origin(op.stack, op.name, self.step, held, op.backward))

    def on_flops(self, op: Op, flops: int) -> None:
        if flops and self.steady and op.touches(self.device):
            figure = f"flops.{dtype_name(op.inputs[0].dtype)}"
            self.flops.update({"flops": flops, figure: flops})
            self.ledger.add(op.stack, figure, flops)
            self.ledger.name(op.stack, op.name, 1e15 + flops)

    def charge_outputs(self) -> None:
        """What this step made and still refers to will be an output of its graph."""
        for origin in {origin: None for origin, _ in list(self.origins.values())}:
            if origin.step == self.step and origin.stack and origin.device_bytes:
                self.ledger.add(origin.stack, "output_bytes", origin.device_bytes)
                self.ledger.add(
                    origin.stack, "gradient_bytes", origin.backward * origin.device_bytes
                )

    def relate_lines(self) -> None:
        for stack, entry in self.ledger.entries.items():
            if stack and entry.figures.keys() & {"output_bytes", "peak_memory"}:
                for frame in source.stored_at(stack[0])[:1]:
                    self.ledger.relate(stack, "kept", frames.location(frame, "kept alive at"))
            for frame in source.loop_around(stack[0]) if stack else ():
                self.ledger.relate(stack, "loop", frames.location(frame, "in the loop at"))

    def _remember(self, tensor: Any, origin: Origin) -> None:
        if (key := id(tensor)) not in self.origins:
            reference = weakref.ref(tensor, lambda _: self.origins.pop(key, None))
            self.origins[key] = origin, reference

    def _charge(self, op: Op, fresh: list[Any]) -> None:
        figure = "compiled_ops" if op.compiled and self.compiles else "ops"
        self.totals[figure] += 1
        self.ledger.add(op.stack, figure, 1)
        is_view = getattr(op.func, "is_view", False)
        produced = 0 if is_view else sum(map(size, fresh))
        self.ledger.add(op.stack, "result_bytes", produced)
        maker = self.origin(op.inputs[0]) if op.inputs else None
        shown = (op.outputs or op.inputs)[0]
        self.ledger.name(
            op.stack, op.name, produced, f"{op.name} {spec(shown)} {maker and maker.op}"
        )
        self._note_widening(op)

    def _note_widening(self, op: Op) -> None:
        """An op that takes a narrow float and gives a wider one is where an upcast starts."""
        if not op.outputs or not op.outputs[0].is_floating_point():
            return
        width = op.outputs[0].element_size()
        floats = [tensor for tensor in op.inputs if tensor.is_floating_point() and tensor.dim()]
        if all(tensor.element_size() >= width for tensor in floats):
            return
        self.ledger.add(op.stack, "upcasts", 1)
        for tensor in floats:
            origin = self.origin(tensor) if tensor.element_size() == width else None
            if origin and origin.stack and origin.stack[:1] != op.stack[:1]:
                note = f"the {dtype_name(tensor.dtype)} operand comes from"
                self.ledger.relate(op.stack, "wide", frames.location(origin.stack[0], note))

"""Which line and op made each tensor that is alive."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

from torchgate.trace import op_names
from torchgate.trace.entries import Origin
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import Batch, Op
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.tensors import size


@dataclass(slots=True, eq=False)
class Made:
    stack: Stack
    # For a view, that of its base.
    first: Origin | None
    step: int
    device_bytes: int
    backward: bool


class Origins(Probe):
    name = "origins"
    needs = (Dispatch,)
    serves_phases = True

    def start(self) -> None:
        # An entry goes when its tensor does, before another can have the same id.
        self.origins: dict[int, tuple[Made, Any]] = {}
        patches.allow_swapping(self.cleanup)

    def of(self, tensor: Any) -> Made | None:
        found = self.origins.get(id(tensor))
        return found[0] if found else None

    def after_op(self, op: Op) -> None:
        if not op.is_free:
            first: Origin | None = Origin(op.name, op.stack)
            if op.is_view:
                first = base.first if op.inputs and (base := self.of(op.inputs[0])) else None
            for tensor in op.fresh:
                held = size(tensor) if tensor.device.type == self.observer.device else 0
                origin = Made(op.stack, first, self.observer.step.index, held, op.backward)
                self._remember(tensor, origin)
        elif op.name == op_names.XLA_UPDATED:
            # What looked like a new tensor was an update in place.
            if updated := self.of(op.inputs[-1]):
                updated.device_bytes = 0
        elif op.inputs and op.outputs and (source := self.of(op.inputs[0])):
            # A detached tensor stands for the one that it came from, as a factory's result does.
            self._remember(op.outputs[0], source)

    def on_batch(self, batch: Batch) -> None:
        first = Origin("batch", batch.stack)
        for tensor in batch.tensors:
            self._remember(tensor, Made(batch.stack, first, self.observer.step.index, 0, False))

    def _remember(self, tensor: Any, origin: Made) -> None:
        if (key := id(tensor)) not in self.origins:
            reference = weakref.ref(tensor, lambda _: self.origins.pop(key, None))
            self.origins[key] = origin, reference


class LazyOrigins(Origins):
    """What a step made and still refers to at the sync is an output of its graph."""

    def before_sync(self) -> None:
        step, lines = self.observer.step, self.observer.lines
        for origin in {origin: None for origin, _ in list(self.origins.values())}:
            if step.steady and origin.step == step.index:
                lines.add_per_step(origin.stack, "output_bytes", origin.device_bytes)
                gradient = origin.backward * origin.device_bytes
                lines.add_per_step(origin.stack, "gradient_bytes", gradient)

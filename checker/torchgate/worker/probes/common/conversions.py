"""Numbers that go one at a time between Python's objects and tensors, inside a single call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.trace import op_names
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import HostRead, Op
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import patches


class Conversions(Probe):
    name = "conversions"
    figures = {"converted_elements": 1}
    needs = (Dispatch,)

    def start(self) -> None:
        self.total = 0
        # The threads that are making a tensor from an array, which is copied whole.
        self.copying: set[int] = set()

    def start_steady(self) -> None:
        for patch in patches.CONSTRUCTORS.values():
            patch.wrap(self.cleanup, self._construct)

    def after_op(self, op: Op) -> None:
        if op.name in op_names.FROM_DATA and threading.get_ident() not in self.copying:
            made = op.inputs[0]
            # A tensor that shares a NumPy array's memory cannot be resized.
            if not made.is_cpu or made.untyped_storage().resizable():
                self._add(op.stack, made)

    def on_host_read(self, read: HostRead) -> None:
        if read.method == "Tensor.tolist":
            self._add(read.stack, read.tensor)

    def finish(self, steps: int) -> Measured:
        return Measured(cost={"converted_elements": self.total / steps})

    def _add(self, stack: Stack, tensor: Any) -> None:
        if self.observer.step.steady and tensor.dim():
            self.total += tensor.numel()
            self.observer.lines.add_per_step(stack, "converted_elements", tensor.numel())

    def _construct(self, construct: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if args and not isinstance(args[0], list | tuple | range):
            self.copying.add(threading.get_ident())
        try:
            return construct(*args, **kwargs)
        finally:
            self.copying.discard(threading.get_ident())

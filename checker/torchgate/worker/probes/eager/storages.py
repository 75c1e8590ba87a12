"""The storages that are alive on an eager device, and the lines that made them.

Following storages gives the same figures on every device, whatever its allocator caches.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torchgate.trace import op_names
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import Batch, Op
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import names, patches
from torchgate.worker.torch_api.tensors import storage_of


@dataclass(slots=True)
class Held:
    stack: Stack
    step: int
    reference: Any
    size: int = 0


class Storages(Probe):
    name = "storages"
    needs = (Dispatch,)

    def start(self) -> None:
        # An entry goes when its storage does, before another can have the same id.
        self.held: dict[int, Held] = {}
        self.by_stack: Counter[Stack] = Counter()
        self.live = 0
        self.before_shrinking: Callable[[], None] = lambda: None
        patches.RESIZE_STORAGE.wrap(self.cleanup, self._resize)

    def of(self, tensor: Any) -> Held | None:
        return self.held.get(id(storage_of(tensor)))

    def after_op(self, op: Op) -> None:
        # Where the set-up was not followed, a weight is first seen through a view of it.
        is_late = self.observer.hints.first_traced >= 0 and op.name not in op_names.FROM_DATA
        for tensor in op.outputs:
            self._hold(tensor, op.stack, op.inputs if is_late else ())

    def on_batch(self, batch: Batch) -> None:
        for tensor in batch.tensors:
            self._hold(tensor, batch.stack, ())

    def end(self, step: Step) -> None:
        # A worker's batch outlives its memory in this cache, which is swept only when full.
        names.SHARED_STORAGES.value.free_dead_references()

    def _hold(self, tensor: Any, stack: Stack, older: Sequence[Any]) -> None:
        if tensor.device.type != self.observer.device or (storage := storage_of(tensor)) is None:
            return
        if (key := id(storage)) not in self.held:
            reference = weakref.ref(storage, lambda _: self._free(key))
            is_old = any(storage_of(each) is storage for each in older)
            self.held[key] = Held(stack, -1 if is_old else self.observer.step.index, reference)
        self._set_size(self.held[key], storage.nbytes())

    def _set_size(self, held: Held, size: int) -> None:
        if size < held.size:
            self.before_shrinking()
        self.by_stack[held.stack] += size - held.size
        self.live += size - held.size
        held.size = size

    def _resize(self, resize: Callable[..., Any], storage: Any, size: int) -> Any:
        if held := self.held.get(id(storage)):
            self._set_size(held, size)
        return resize(storage, size)

    def _free(self, key: int) -> None:
        self._set_size(self.held.pop(key), 0)

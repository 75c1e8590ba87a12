"""The storages that are alive on an eager device, and the lines that made them.

Following storages gives the same figures on every device, whatever its allocator caches.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from torchgate.trace.entries import Allocation
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.common.recorder import Held, Recorder, Storages
from torchgate.worker.probes.events import Batch, Op
from torchgate.worker.probes.probe import Step
from torchgate.worker.torch_api import names, patches
from torchgate.worker.torch_api.patching import never_compiled
from torchgate.worker.torch_api.tensors import storage_of


class FollowedStorages(Storages):
    needs = (Recorder, Dispatch)

    def start(self) -> None:
        self.recorder = self.observer.probe(Recorder)
        # An entry goes when its storage does, before another can have the same id.
        self.held: dict[int, Held] = {}
        self.keys: dict[weakref.ref[Any], int] = {}
        self.on_freed = never_compiled(self._free)
        patches.RESIZE_STORAGE.wrap(self.cleanup, self._resize, from_dynamo=True)

    def of(self, tensor: Any) -> Held | None:
        return self.held.get(id(storage_of(tensor)))

    def after_op(self, op: Op) -> None:
        for tensor in op.outputs:
            self._hold(tensor, op.stack)

    def on_batch(self, batch: Batch) -> None:
        for tensor in batch.tensors:
            self._hold(tensor, batch.stack)

    def end(self, step: Step) -> None:
        # A worker's batch outlives its memory in this cache, which is swept only when full.
        names.SHARED_STORAGES.value.free_dead_references()

    def _hold(self, tensor: Any, stack: Stack) -> None:
        if tensor.device.type != self.observer.device or (storage := storage_of(tensor)) is None:
            return
        if (key := id(storage)) not in self.held:
            self.keys[weakref.ref(storage, self.on_freed)] = key
            self.held[key] = Held(key, stack, 0, self.observer.step.index)
        self._set_size(key, storage.nbytes())

    def _set_size(self, key: int, size: int) -> None:
        if (held := self.held[key]).size != size:
            self.held[key] = held._replace(size=size)
            self.recorder.add(Allocation(held.stack, size - held.size))

    def _resize(self, resize: Callable[..., Any], storage: Any, size: int) -> Any:
        if id(storage) in self.held:
            self._set_size(id(storage), size)
        return resize(storage, size)

    def _free(self, reference: weakref.ref[Any]) -> None:
        self._set_size(key := self.keys.pop(reference), 0)
        del self.held[key]

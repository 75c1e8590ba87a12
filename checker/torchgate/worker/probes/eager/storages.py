"""The storages that are alive on an eager device, and the lines that made them.

Following storages gives the same figures on every device, whatever its allocator caches.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import shared_cache

from torchgate.worker.lines.frames import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.op import Op, storage_of
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api.patching import wrap


@dataclass(slots=True)
class Held:
    stack: Stack
    step: int
    reference: Any
    size: int = 0
    # Revision 1 took the size once, from the plain tensors that it saw.
    first_size: int | None = None


class Storages(Probe):
    name = "storages"
    needs = (Dispatch,)

    def start(self) -> None:
        # An entry goes when its storage does, before another can have the same id.
        self.held: dict[int, Held] = {}
        self.by_stack: Counter[Stack] = Counter()
        self.live = self.first_live = 0
        self.before_shrinking: Callable[[], None] = lambda: None
        # FSDP frees its parameters this way, which dispatches no op.
        wrap(self.cleanup, torch.UntypedStorage, "resize_", self._resize)

    def of(self, tensor: Any) -> Held | None:
        return self.held.get(id(storage_of(tensor)))

    def after_op(self, op: Op) -> None:
        for tensor in op.outputs:
            storage = storage_of(tensor)
            if storage is not None and tensor.device.type == self.watch.device:
                self._hold(storage, op)
                self._note_for_first_method(tensor, op)

    def end(self, step: Step) -> None:
        # A worker's batch outlives its memory in this cache, which is swept only when full.
        shared_cache.free_dead_references()

    def after_wrapper_op(self, op: Op) -> None:
        for tensor in op.outputs:
            self._note_for_first_method(tensor, op)

    def _hold(self, storage: Any, op: Op) -> None:
        if (key := id(storage)) not in self.held:
            reference = weakref.ref(storage, lambda _: self._free(key))
            self.held[key] = Held(op.stack, self.watch.step.index, reference)
        self._set_size(self.held[key], storage.nbytes())

    def _note_for_first_method(self, tensor: Any, op: Op) -> None:
        plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not op.newly_seen
        if plain and (held := self.of(tensor)) and held.first_size is None:
            held.first_size = held.size
            self.first_live += held.size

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
        held = self.held.pop(key)
        self._set_size(held, 0)
        self.first_live -= held.first_size or 0

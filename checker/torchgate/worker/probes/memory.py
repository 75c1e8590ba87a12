"""Peak bytes in live tensors on an eager device, and the lines that held them at the peak.

Following storages gives the same figure on every device, whatever its allocator caches.
"""

from __future__ import annotations

import weakref
from collections import Counter
from typing import Any

import torch

from torchgate.worker.frames import Stack
from torchgate.worker.probes.ledger import Ledger
from torchgate.worker.probes.op import Op


class Memory:
    def __init__(self, device: str) -> None:
        self.device = device
        self.storages: dict[int, tuple[Stack, int, Any]] = {}
        self.by_stack: Counter[Stack] = Counter()
        self.live = 0
        self.steady = False
        self.peak = 0
        self.at_peak: dict[Stack, int] | None = {}

    def start_steady(self) -> None:
        self.steady = True
        self.peak, self.at_peak = self.live, None

    def on_op(self, op: Op) -> None:
        for tensor in op.outputs:
            plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
            if plain and tensor.device.type == self.device and tensor.layout == torch.strided:
                self._hold(tensor.untyped_storage(), op.stack)
        if self.steady and self.live > self.peak:
            self.peak, self.at_peak = self.live, None

    def charge(self, ledger: Ledger) -> int:
        for stack, held in (self.by_stack if self.at_peak is None else self.at_peak).items():
            ledger.add(stack, "peak_memory", held)
        return self.peak

    def _hold(self, storage: Any, stack: Stack) -> None:
        key = id(storage)
        if key not in self.storages:
            held = storage.nbytes()
            self.storages[key] = stack, held, weakref.ref(storage, lambda _: self._free(key))
            self.by_stack[stack] += held
            self.live += held

    def _free(self, key: int) -> None:
        # The lines are copied when a peak ends, not on each allocation that leads up to it.
        if self.at_peak is None:
            self.at_peak = dict(self.by_stack)
        stack, held, _ = self.storages.pop(key)
        self.by_stack[stack] -= held
        self.live -= held

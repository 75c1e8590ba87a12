"""Which device a running program uses, and which of its ranks this is."""

from __future__ import annotations

import os
import sys
import threading
from dataclasses import dataclass

import torch

BARRIER_SECONDS = 120
_barriers: dict[str, threading.Barrier] = {}


@dataclass(frozen=True)
class Rank:
    index: int = 0
    count: int = 1
    # `torch_xla.launch` runs the devices of one process on threads, which share its counters.
    threads: int = 1

    def meet(self, name: str) -> None:
        """Wait for the other ranks of this process, so that all read the same counters."""
        barrier = _barriers.setdefault(name, threading.Barrier(self.threads))
        try:
            barrier.wait(BARRIER_SECONDS)
        except threading.BrokenBarrierError:
            return

    def leave(self, name: str) -> None:
        """Release the others, which would wait in vain for a rank that failed."""
        _barriers.setdefault(name, threading.Barrier(self.threads)).abort()


def device_in_use() -> str:
    xla = sys.modules.get("torch_xla")
    if xla and xla._XLAC._xla_runtime_is_initialized():
        return "xla"
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or accelerator.type == "xla":
        return "cpu"
    started = getattr(torch.get_device_module(accelerator.type), "is_initialized", lambda: True)
    return str(accelerator.type) if started() else "cpu"


def current(device: str) -> Rank:
    if device == "xla":
        import torch_xla
        from torch_xla import runtime

        if runtime.is_spmd():
            if runtime.process_count() > 1:
                return Rank(runtime.process_index(), runtime.process_count())
        elif (count := torch_xla._XLAC._xla_get_replication_devices_count()) > 1:
            on_thread = threading.current_thread() is not threading.main_thread()
            threads = runtime.addressable_runtime_device_count() if on_thread else 1
            # runtime.global_ordinal() caches one value for all of a process's threads.
            return Rank(torch_xla._XLAC._xla_get_default_device_ordinal(), count, threads)
    return Rank(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

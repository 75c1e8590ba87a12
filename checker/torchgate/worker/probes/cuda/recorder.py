"""A virtual GPU's recorder. Native hooks see the ops, CUDA's calls and the allocations."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import torch

from torchgate.trace.entries import ALLOCATOR_PEAK, Entry, Tally
from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda.records import Kind
from torchgate.worker.lines import frames
from torchgate.worker.lines.following import Unwatched
from torchgate.worker.probes.common.recorder import Held, Ops, Recorder, Storages
from torchgate.worker.probes.cuda.native_trace import native_trace
from torchgate.worker.probes.probe import Step
from torchgate.worker.simulate.gpu.native import gpu
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.patching import never_compiled
from torchgate.worker.torch_api.tensors import is_fake, storage_of


class GpuRecorder(Recorder, Ops, Storages):
    FEW_ENTRIES = 2000

    def start(self) -> None:
        super().start()
        self.native = native_trace()
        self.trace, self.places = self.native.trace, self.native.places
        self.trace.lines = self.observer.lines
        # For each of the native trace's numbers, the one in this trace.
        self.own: list[int] = []
        timing = never_compiled(self.native.launches.time_candidate)
        patches.TRITON_TIMING.wrap_on_import(self.cleanup, timing)
        for patch in patches.COMPILERS:
            patch.wrap_if_present(self.cleanup, _compile)

    def start_steady(self) -> None:
        # A program may find its batch size by running out of memory, but not in its steady steps.
        gpu().problems.pop(Kind.OUT_OF_MEMORY, None)
        patches.NEW_STREAM.wrap(self.cleanup, self._new_stream, from_dynamo=True)

    def begin(self, step: Step) -> None:
        super().begin(step)
        gpu().step.value = step.index + 1

    def end_steps(self) -> None:
        """A phase that does not fit must say how much it needs."""
        gpu().step.value, gpu().unlimited.value = 0, True

    def add(self, entry: Entry) -> None:
        with Unwatched(), self.lock:
            new, order = self.native.take()
            self.own += map(self.number, new)
            self.trace.order.extend(map(self.own.__getitem__, order))
            super().add(entry)

    def mark(self) -> int:
        is_started = torch.cuda.is_initialized()
        self.add(Tally((), ALLOCATOR_PEAK, torch.cuda.max_memory_allocated() if is_started else 0))
        if is_started:
            torch.cuda.reset_peak_memory_stats()
        return super().mark()

    def backlog(self, position: int) -> int:
        return super().backlog(position) + gpu().backlog.value

    def stack_of_node(self, number: int) -> Stack:
        return self.native.known_places[max(gpu().hooks.gpu_place_of_node(number), 0)].stack

    def of(self, tensor: Any) -> Held | None:
        if not tensor.is_cuda or is_fake(tensor) or (storage := storage_of(tensor)) is None:
            return None
        gpu().hooks.gpu_allocation(address := storage.data_ptr(), found := (ctypes.c_int64 * 3)())
        place, size, step = found
        return Held(address, self.native.known_places[place].stack, size, step - 1)

    def _new_stream(self, new: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if not keywords.keys() & {"stream_id", "stream_ptr"}:
            self.add(Tally(frames.user_stack(sys._getframe()), "new_streams"))
        return new(*arguments, **keywords)


def _compile(compile: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    gpu().hooks.gpu_compiling(1)
    try:
        return compile(*arguments, **keywords)
    finally:
        gpu().hooks.gpu_compiling(-1)

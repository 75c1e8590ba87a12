"""Adds a virtual GPU's calls to the trace: an op's own to that op, and the rest where they came."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchgate.trace.entries import MAX_AGE, CudaCall, Direct
from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda.records import Kind, Record
from torchgate.worker.lines import frames
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.cuda.log import TracedLog
from torchgate.worker.probes.events import CompiledCall, CudaCalls, Op
from torchgate.worker.probes.probe import Step
from torchgate.worker.simulate.gpu.native import gpu, text
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.patching import never_compiled
from torchgate.worker.torch_api.signatures import leaves

_KERNEL = int(Kind.KERNEL)
_WORK = frozenset(map(int, (Kind.KERNEL, Kind.COPY, Kind.FILL)))
_LEFT_OUT = frozenset(map(int, (Kind.ALLOCATE, Kind.FREE, Kind.RESERVE)))


class GpuRecorder(Recorder):
    needs = (*Recorder.needs, TracedLog)

    def start(self) -> None:
        super().start()
        self.capturing = gpu().capturing
        # What the op that is under way has logged so far. One op can launch millions of kernels, so
        # equal records are only counted, until one of another kind moves `order` on.
        self.pending: dict[tuple[int, Record], int] = {}
        self.order = 0
        # How many ops have launched kernels, and by address the last of those to use each storage.
        self.clock = 0
        self.last_used: dict[int, int] = {}
        self.given = 0
        patches.TRITON_LAUNCH.wrap_on_import(self.cleanup, never_compiled(self._triton))

    def end(self, step: Step) -> None:
        self._flush(())

    def before_compiled_call(self, call: CompiledCall) -> None:
        gpu().read_log(call.stack)
        super().before_compiled_call(call)

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        for record in calls.with_captured:
            if record[0] in _LEFT_OUT:
                continue
            if not record[6]:
                self._flush(calls.stack)
                self.add(Direct(calls.stack, (_call(record),), calls.in_generated_code, self.given))
                continue
            if record[0] not in _WORK:
                self.order += 1
            key = self.order, record
            self.pending[key] = self.pending.get(key, 0) + 1

    def after_op(self, op: Op) -> None:
        own = self._take()
        if (graph := self.capturing.value) or self.observer.step.steady:
            launches = any(e.kind == _KERNEL and not e.function.startswith("nccl") for e in own)
            self.record(op, self.calls.of(op), graph, own, self._ages(op) if launches else ())

    def _ages(self, op: Op) -> tuple[int, ...]:
        self.clock = now = self.clock + 1
        ages, last_used = [], self.last_used
        for address in map(_address, reversed(op.inputs)):
            ages.append(min(now - last_used.get(address, -MAX_AGE), MAX_AGE))
            last_used[address] = now
        for each in op.outputs:
            last_used[_address(each)] = now
        return tuple(reversed(ages))

    def _flush(self, stack: Stack) -> None:
        """These are the calls of an op that no dispatch mode saw."""
        if self.pending:
            single = (CudaCall(*e[:-1]) for e in self._take() for _ in range(e.times))
            self.add(Direct(stack, tuple(single), given=self.given))

    def _take(self) -> tuple[CudaCall, ...]:
        pending, self.pending = self.pending, {}
        return tuple([_call(record, times) for (_, record), times in pending.items()])

    def _triton(self, launch: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        given = leaves([arguments, keywords], torch.Tensor)
        self.given = sum(self.calls.tensor(each).extent for each in given)
        try:
            return launch(*arguments, **keywords)
        finally:
            gpu().read_log(frames.user_stack(sys._getframe()))
            self.given = 0


def _call(record: Record, times: int = 1) -> CudaCall:
    return CudaCall(*record[:5], text(record[5]), times)


def _address(tensor: Any) -> int:
    """Of its storage."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        return 0
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())

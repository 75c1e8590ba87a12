"""Follows a virtual GPU's traced steps as events with costs, and has their time estimated."""

from __future__ import annotations

import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from torchgate.estimate import host
from torchgate.estimate.events import ALL_STREAMS, Cause, Cost, Event, Kind
from torchgate.estimate.gpu import transfers
from torchgate.estimate.gpu.costs import Costs
from torchgate.estimate.gpu.kernels import Kernel, Pattern, Sweep, Traffic
from torchgate.virtual.cuda import records
from torchgate.virtual.cuda.records import Record
from torchgate.worker.lines import frames
from torchgate.worker.lines.frames import Stack
from torchgate.worker.probes.common.estimates import Estimates
from torchgate.worker.probes.cuda.kernel_shapes import KernelShapes
from torchgate.worker.probes.cuda.log import TracedLog
from torchgate.worker.probes.cuda.python_time import with_python
from torchgate.worker.probes.eager.traffic import bytes_moved, does_work, extent, short_name
from torchgate.worker.probes.events import CompiledCall, CudaCalls, Op
from torchgate.worker.probes.probe import Measured, Step
from torchgate.worker.simulate import virtual
from torchgate.worker.simulate.gpu.native import gpu, text
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.flop_formulas import flops_of
from torchgate.worker.torch_api.patching import never_compiled
from torchgate.worker.torch_api.signatures import leaves

_Logged = records.Kind
# Inductor names a kernel after its kind, and after the ops in it.
_GENERATED = re.compile(r"triton_(poi|for|red|per|spl|tem)_")
_PATTERNS: dict[str, Pattern] = {"poi": "generated", "for": "generated", "tem": "unmodelled"}
_LIBRARIES = ("cublas", "cudnn", "cufft", "nccl")
# cuDNN's search runs about so many plans, each a few times.
_SEARCH_RUNS = 30


@cache
def _host(name: str, seconds: float, cause: Cause = "") -> Cost:
    return Cost(name, seconds, cause=cause)


class StepTime(Estimates):
    needs = (TracedLog,)

    def start(self) -> None:
        self.costs, self.shapes = Costs(virtual.chip()), KernelShapes()
        self.steps: list[list[Event]] = []
        self.events: list[Event] = []
        self.graphs: dict[int, list[Event]] = defaultdict(list)
        # What the op that is under way has logged so far.
        self.pending: list[Record] = []
        self.generated: deque[tuple[int, Stack]] = deque()
        # The bytes of the tensors that the user's own Triton kernel was last given.
        self.given = 0
        patches.TRITON_LAUNCH.wrap_on_import(self.cleanup, never_compiled(self._triton))

    def begin(self, step: Step) -> None:
        self.events = []

    def end(self, step: Step) -> None:
        self._flush(())
        if step.steady:
            self.steps.append(self.events)
        self.events = []

    def before_compiled_call(self, call: CompiledCall) -> None:
        gpu().read_log(call.stack)
        self.generated = deque(call.kernels)
        self._busy(_host("compiled call", host.COMPILED_CALL), call.stack)

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        for record in calls.with_captured:
            if record[0] in (_Logged.ALLOCATE, _Logged.FREE, _Logged.RESERVE):
                continue
            if record[6]:
                self.pending.append(record)
            else:
                self._flush(calls.stack)
                self._logged(record, calls.stack)

    def after_op(self, op: Op) -> None:
        if not (self.observer.step.steady or gpu().capturing.value):
            self.pending.clear()
            return
        if not op.in_other_thread and not op.is_free:
            self._busy(_dispatch(op), op.stack, is_op=not op.backward)
        before = len(self.events)
        self._flush(op.stack, op)
        if op.in_other_thread:  # The main thread does not wait with it.
            own = self.events[before:]
            self.events[before:] = (e for e in own if e.kind not in (Kind.HOST, Kind.SYNC))

    def finish(self, steps: int) -> Measured:
        calls = self.observer.lines.python_calls
        return self.estimated([with_python(each, calls) for each in self.steps])

    def _triton(self, launch: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self.given = sum(map(extent, leaves([arguments, keywords], torch.Tensor)))
        try:
            return launch(*arguments, **keywords)
        finally:
            gpu().read_log(frames.user_stack(sys._getframe()))
            self.given = 0

    def _flush(self, stack: Stack, op: Op | None = None) -> None:
        """An op's kernels are priced together, where the first of them was launched."""
        logged, self.pending = self.pending, []
        own = [each for each in logged if each[0] == _Logged.KERNEL] if op else []
        calls = [text(each[5]) for each in own if not text(each[5]).startswith("nccl")]
        searches = any(each[0] == _Logged.SEARCH for each in logged)
        previous = None
        for record in logged:
            if not (op and calls and record[0] == _Logged.KERNEL):
                cause: Cause = "uploads" if previous == _Logged.UPLOAD else "syncs"
                self._logged(record, stack, "searches" if searches else cause)
            elif record is own[0]:
                in_library = any(each.startswith(_LIBRARIES) for each in calls)
                seconds = len(calls) * host.LAUNCH + in_library * host.LIBRARY_CALL
                self._busy(_host(short_name(op), seconds), stack, record)
                for kernel in self.shapes.of(op, calls):
                    self._launch(cost := self.costs.of(kernel), stack, record)
                    if searches:
                        lasting = _SEARCH_RUNS * cost.seconds
                        self._launch(
                            Cost("cudnn_search", lasting, cost.bound, "searches"), stack, record
                        )
            previous = record[0]

    def _logged(self, record: Record, stack: Stack, cause: Cause = "syncs") -> None:
        kind, graph, stream, size, detail, call, _ = record
        rates, events = self.costs.rates, self.graphs[graph] if graph else self.events
        if kind == _Logged.KERNEL and not text(call).startswith("nccl"):
            kernel, stack = self._outside_ops(text(call), size, stack)
            self._busy(_host("launch", host.LAUNCH), stack, record)
            self._launch(self.costs.of(kernel), stack, record)
        elif kind == _Logged.COLLECTIVE:
            world = virtual.workload().ranks or 1
            self._busy(
                _host(text(call), host.LAUNCH + host.LIBRARY_CALL, "collectives"), stack, record
            )
            self._launch(
                transfers.collective(text(call), size, detail, world, rates), stack, record
            )
        elif kind in (_Logged.UPLOAD, _Logged.DOWNLOAD):
            cause = "uploads" if kind == _Logged.UPLOAD else "syncs"
            self._busy(_host("launch", host.LAUNCH, cause), stack, record)
            self._launch(transfers.copy(cause, size, bool(detail), rates), stack, record)
            if not (detail or (kind == _Logged.UPLOAD and size <= transfers.MOST_BUFFERED)):
                events.append(Event(Kind.SYNC, _host("wait", host.WAKE_UP, cause), stack, stream))
        elif kind in (_Logged.COPY, _Logged.FILL):
            name, moved = ("memcpy", 2 * size) if kind == _Logged.COPY else ("memset", size)
            self._busy(_host("launch", host.LAUNCH), stack, record)
            self._launch(
                self.costs.of(Sweep(name, "elementwise", 0, Traffic(moved))), stack, record
            )
        elif kind == _Logged.SYNC:
            stream = stream if "Stream" in text(call) else ALL_STREAMS
            events.append(
                Event(Kind.SYNC, _host("wait", host.WAKE_UP, cause), stack, stream, detail)
            )
        elif kind in (_Logged.EVENT, _Logged.WAIT):
            self._busy(_host("event", host.MARKER), stack, record)
            marking = Kind.RECORD if kind == _Logged.EVENT else Kind.WAIT
            events.append(Event(marking, stream=stream, marker=detail))
        elif kind == _Logged.RELEASE:
            events.append(
                Event(Kind.SYNC, _host("cudaFree", host.RELEASE, "allocator"), stack, ALL_STREAMS)
            )
        elif kind == _Logged.REPLAY:
            self._busy(_host("graph launch", host.GRAPH_LAUNCH), stack)
            # The graph's first stream is now the one that replays it.
            captured = self.graphs[detail]
            events += (
                Event(e.kind, e.cost, e.place, stream, e.marker)
                if e.stream == captured[0].stream
                else e
                for e in captured
            )

    def _outside_ops(self, name: str, threads: int, stack: Stack) -> tuple[Kernel, Stack]:
        found = _GENERATED.match(name)
        if not (found and self.generated):
            name = re.sub(r"\W", "_", name)[:40]
            return Sweep(name, "unmodelled", threads, Traffic(self.given)), stack
        moved, stack = self.generated.popleft()
        pattern = _PATTERNS.get(found[1], "generated_reduction")
        return Sweep(f"triton_{found[1]}", pattern, moved // 4, Traffic(moved)), stack

    def _busy(
        self, cost: Cost, stack: Stack, record: Record | None = None, is_op: bool = False
    ) -> None:
        """What a graph captures costs the host nothing when it is replayed."""
        if not (record and record[1]):
            self.events.append(Event(Kind.HOST, cost, stack, marker=is_op))

    def _launch(self, cost: Cost, stack: Stack, record: Record) -> None:
        _, graph, stream, *_ = record
        if graph:
            self.graphs[graph].append(Event(Kind.REPLAY, cost, stack, stream))
        else:
            self.events.append(Event(Kind.LAUNCH, cost, stack, stream))


def _dispatch(op: Op) -> Cost:
    """An op on the host's own tensors also takes the time of its work."""
    if not does_work(op):
        return _host(short_name(op), host.DISPATCH)
    cost = _host(short_name(op), host.DISPATCH + host.WORKING_OP)
    if op.touches("cuda") or op.touches("meta"):
        return cost
    work = bytes_moved(op) / host.BANDWIDTH + (flops_of(op) or 0) / host.FLOPS
    return replace(cost, seconds=cost.seconds + work)

"""Compiled code as it runs: Inductor's kernels and calls, with the lines that they came from."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames, modules
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import CompiledCall, CudaCalls, Op
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import inductor_graphs, patches


@dataclass
class _Graph:
    # For each generated kernel, its bytes and the lines that were fused into it.
    kernels: list[tuple[int, list[Stack]]] = field(default_factory=list)
    buffers: dict[str, Stack] = field(default_factory=dict)
    # By the lines that call it.
    calls: dict[Stack, CompiledCall] = field(default_factory=dict)


class Inductor(Probe):
    """It comes before the probes that use an op's stack, which it sets for generated code."""

    name = "inductor"
    needs = (Dispatch,)

    def start(self) -> None:
        self.running: list[tuple[_Graph, Stack]] = []
        patches.INDUCTOR_GRAPH_MADE.wrap(self.cleanup, self._compiled)
        patches.INDUCTOR_GRAPH_RUN.wrap(self.cleanup, self._called)
        if allocation := patches.INDUCTOR_ALLOCATIONS.get(self.observer.device):
            allocation.wrap(self.cleanup, self._allocate)

    def after_op(self, op: Op) -> None:
        if self.running:
            graph, callers = self.running[-1]
            op.stack = _joined(graph.buffers.get(inductor_graphs.buffer_being_made(), ()), callers)
            op.in_generated_code = True
        elif self.observer.step.steady and op.does_work:
            op.in_captured_graph = inductor_graphs.in_captured_graph()

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        calls.in_generated_code = bool(self.running)

    def _allocate(self, _: Any, size: Any, stride: Any, dtype: Any) -> Any:
        return torch.empty_strided(size, stride, dtype=dtype, device=self.observer.device)

    def _compiled(
        self, original: Callable[..., None], compiled: Any, call: Any, lowering: Any, *rest: Any
    ) -> None:
        original(compiled, call, lowering, *rest)
        compiled.torchgate_graph = self.observer.attempt(self, _read, lowering)

    def _called(self, original: Callable[..., Any], compiled: Any, inputs: Any) -> Any:
        self.observer.attempt(self, self._enter, compiled)
        try:
            return original(compiled, inputs)
        finally:
            del self.running[-1:]

    def _enter(self, compiled: Any) -> None:
        graph, callers = compiled.torchgate_graph, frames.user_stack(sys._getframe())
        self.running.append((graph, callers))
        if callers not in graph.calls:
            kernels = (
                (moved, tuple(_joined(stack, callers) for stack in stacks) or (callers,))
                for moved, stacks in graph.kernels
            )
            graph.calls[callers] = CompiledCall(callers, tuple(kernels))
        self.observer.emit(graph.calls[callers])


def _read(lowering: Any) -> _Graph:
    graph = _Graph()
    for node in inductor_graphs.nodes(lowering):
        stacks: dict[Stack, None] = {}
        for buffers, origins in node.parts:
            found = (frames.keep_user(each, modules.traced(meta)) for each, meta in origins)
            own = [stack for stack in found if stack != ()]
            stacks |= dict.fromkeys(own)
            graph.buffers |= dict.fromkeys(buffers, own[-1] if own else ())
        if node.moved is not None:
            graph.kernels.append((node.moved, list(stacks)))
    return graph


@cache
def _joined(traced: Stack, callers: Stack) -> Stack:
    """Dynamo's rewritten frame of the compiled function itself is among the callers."""
    inside = {(file, function) for file, _, function in traced}
    outer = (frame for frame in callers if (frame[0], frame[2]) not in inside)
    return frames.detailed(
        (*traced, *outer)[: frames.MAX_DEPTH], *frames.details(callers if traced == () else traced)
    )

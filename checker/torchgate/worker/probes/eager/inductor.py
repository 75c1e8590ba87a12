"""Compiled code as it runs: Inductor's kernels and calls, with the lines that they came from."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from torchgate.worker.lines import frames, modules
from torchgate.worker.lines.frames import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.eager.traffic import Traffic, bytes_moved, does_work
from torchgate.worker.probes.events import CompiledCall, Op
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.torch_api import inductor_graphs, ops, patches

KERNEL = "generated_kernel"
_FIGURES = ("compiled_kernels", "external_calls", "fallback_calls", "compiled_bytes", "unfused_ops")


@dataclass
class _Graph:
    # For each generated kernel, its bytes and the lines that were fused into it.
    kernels: list[tuple[int, list[Stack]]] = field(default_factory=list)
    buffers: dict[str, Stack] = field(default_factory=dict)


class NothingCompiled(Probe):
    name = "inductor"
    figures = dict.fromkeys(_FIGURES, 1)

    def finish(self, steps: int) -> Measured:
        return Measured(cost=dict.fromkeys(_FIGURES, 0))


class Inductor(NothingCompiled):
    """It comes before the probes that use an op's stack, which it sets for generated code."""

    needs = (Dispatch,)

    def start(self) -> None:
        self.totals: Counter[str] = Counter()
        self.running: list[tuple[_Graph, Stack]] = []
        patches.INDUCTOR_GRAPH_MADE.wrap(self.cleanup, self._compiled)
        patches.INDUCTOR_GRAPH_RUN.wrap(self.cleanup, self._called)
        if allocation := patches.INDUCTOR_ALLOCATIONS.get(self.observer.device):
            allocation.wrap(self.cleanup, self._allocate)

    def after_op(self, op: Op) -> None:
        if self.running:
            graph, callers = self.running[-1]
            op.stack = _joined(graph.buffers.get(inductor_graphs.buffer_being_made(), ()), callers)
        if not (self.observer.step.steady and does_work(op)):
            return
        if self.running:
            self._add(
                op.stack,
                "external_calls" if ops.LIBRARY_CALLS.search(op.name) else "fallback_calls",
            )
            self._add(op.stack, "compiled_bytes", bytes_moved(op))
        elif inductor_graphs.in_captured_graph():
            self._add(op.stack, "unfused_ops")

    after_replayed_op = after_op

    def finish(self, steps: int) -> Measured:
        return Measured(cost={name: self.totals[name] / steps for name in _FIGURES})

    def _add(self, stack: Stack, figure: str, amount: int = 1) -> None:
        self.totals[figure] += amount
        self.observer.lines.add_per_step(stack, figure, amount)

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
        traffic = self.observer.probe(Traffic)
        kernels = [
            (moved, [_joined(stack, callers) for stack in stacks] or [callers])
            for moved, stacks in graph.kernels
        ]
        self.observer.emit(CompiledCall(callers, [(moved, own[-1]) for moved, own in kernels]))
        for moved, own in kernels if self.observer.step.steady else ():
            self._add(own[-1], "compiled_kernels")
            traffic.calls[KERNEL] += 1
            for number, stack in enumerate(own):
                share = (moved + number) // len(own)
                self._add(stack, "compiled_bytes", share)
                traffic.add(stack, share)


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


def _joined(traced: Stack, callers: Stack) -> Stack:
    """Dynamo's rewritten frame of the compiled function itself is among the callers."""
    inside = {(file, function) for file, _, function in traced}
    outer = (frame for frame in callers if (frame[0], frame[2]) not in inside)
    return frames.detailed(
        (*traced, *outer)[: frames.MAX_DEPTH], *frames.details(callers if traced == () else traced)
    )


class CompiledTraffic(Traffic):
    """Without the generated kernels its figure would be too low."""

    needs = (Inductor,)

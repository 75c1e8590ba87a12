"""Compiled code as it runs: the ops that Inductor was given, and the kernels that it made."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch

from torchgate.trace.entries import CompiledCall
from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda.records import GRAPHS_VARIABLE
from torchgate.worker.lines import frames, modules
from torchgate.worker.lines.following import Unwatched
from torchgate.worker.lines.places import joined
from torchgate.worker.probes.common.calls import Calls
from torchgate.worker.probes.common.recorder import Ops, Recorder
from torchgate.worker.probes.eager.graph_ops import GraphOps
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate import virtual
from torchgate.worker.simulate.gpu import triton_stages
from torchgate.worker.simulate.gpu.native import Unobserved
from torchgate.worker.torch_api import compile_caches, inductor_graphs, names, patches
from torchgate.worker.torch_api.inductor_graphs import Meta

# Each generated kernel's bytes and the stacks fused into it, and each buffer's stack. A stack is
# its number in its graph, so that a cached schedule stays right when lines move.
_Schedule = tuple[list[tuple[int, list[int]]], dict[str, int]]


class _Graph:
    def __init__(self, graph: Any) -> None:
        self.ops = GraphOps(graph)
        own = [_stack(node.meta) for node in graph.nodes]
        self.numbers = {stack: n for n, stack in enumerate(dict.fromkeys(own))}
        self.stacks = list(self.numbers)
        self.pattern = [self.numbers[each] for each in own if each != ()]
        # By the lines that call it, and the sizes and masks that vary.
        self.calls: dict[object, tuple[CompiledCall, dict[str, Stack]]] = {}

    def schedule(self, lowering: Any) -> _Schedule:
        kernels, buffers = [], dict[str, int]()
        for node in inductor_graphs.nodes(lowering):
            fused: dict[int, None] = {}
            for made, origins in node.parts:
                own = [
                    self.numbers[e] for e in map(_stack, origins) if e != () and e in self.numbers
                ]
                fused |= dict.fromkeys(own)
                buffers |= dict.fromkeys(made, own[-1]) if own else {}
            if node.moved is not None:
                kernels.append((node.moved, list(fused)))
        return kernels, buffers


class Inductor(Probe):
    name = "inductor"
    needs = (Recorder, Ops)
    serves_phases = True

    def start(self) -> None:
        self.recorder, self.places = self.observer.probe(Recorder), self.observer.probe(Ops).places
        self.calls = Calls(self.recorder.trace, on_meta=True)
        self.compiling: list[_Graph | None] = []
        patches.GRAPH_CODE_MADE.wrap(self.cleanup, inductor_graphs.link_code_to_graph)
        for patch, around in (
            (patches.INDUCTOR_COMPILE, self._compile),
            (patches.INDUCTOR_GRAPH_MADE, self._compiled),
            (patches.INDUCTOR_GRAPH_RUN, self._called),
        ):
            patch.wrap_on_import(self.cleanup, around)
        self.watch_allocations()

    def watch_allocations(self) -> None:
        def allocate(_: Any, size: Any, stride: Any, dtype: Any) -> Any:
            return torch.empty_strided(size, stride, dtype=dtype, device=self.observer.device)

        if allocation := patches.INDUCTOR_ALLOCATIONS.get(self.observer.device):
            allocation.wrap(self.cleanup, allocate)

    def cache(self, graph: _Graph) -> AbstractContextManager[None]:
        return nullcontext()

    def unobserved(self, cleanup: ExitStack) -> None:
        cleanup.enter_context(names.WITHOUT_MODES())

    def _compile(self, compile: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
        with Unwatched():
            self.compiling.append(graph := self.observer.attempt(self, _Graph, module.graph))
            try:
                with self.cache(graph) if graph else nullcontext():
                    compiled = compile(module, *args, **kwargs)
            finally:
                self.compiling.pop()
        compiled.torchgate_graph = graph
        return compiled

    def _compiled(
        self, original: Callable[..., None], compiled: Any, call: Any, lowering: Any, *rest: Any
    ) -> None:
        original(compiled, call, lowering, *rest)
        for graph in filter(None, self.compiling[-1:]):
            compiled.torchgate_schedule = self.observer.attempt(self, graph.schedule, lowering)

    def _called(self, original: Callable[..., Any], compiled: Any, inputs: Any) -> Any:
        depth = len(self.places.running)
        with Unwatched():
            self.observer.attempt(self, self._enter, compiled, inputs)
        try:
            return original(compiled, inputs)
        finally:
            del self.places.running[depth:]

    def _enter(self, compiled: Any, inputs: Any) -> None:
        graph, callers = compiled.torchgate_graph, frames.user_stack(sys._getframe())
        with ExitStack() as cleanup:
            if graph.ops.read:
                self.unobserved(cleanup)
            key = callers, graph.ops.variant(inputs)
        if key not in graph.calls:
            generated, buffers = compiled.torchgate_schedule
            stacks = [joined(each, callers) for each in graph.stacks]
            kernels = ((n, tuple(stacks[e] for e in fused) or (callers,)) for n, fused in generated)
            with ExitStack() as cleanup:
                self.unobserved(cleanup)
                ops = graph.ops.describe(inputs, self.calls, lambda e: joined(_stack(e), callers))
                call = CompiledCall(callers, tuple(kernels), tuple(ops))
            graph.calls[key] = call, {k: graph.stacks[n] for k, n in buffers.items()}
        call, buffers = graph.calls[key]
        self.recorder.add(call)
        self.places.running.append((buffers, callers))


class VirtualInductor(Inductor):
    """A virtual GPU sees all allocations, and its graphs are kept between runs."""

    def watch_allocations(self) -> None:
        pass

    def cache(self, graph: _Graph) -> AbstractContextManager[None]:
        """Inductor's own key has the graph, its settings and torch's version."""
        code = (Path(each).read_bytes() for each in (__file__, inductor_graphs.__file__))
        chip = virtual.chip()
        sizes = chip.capability, chip.multiprocessors, chip.cache
        own = repr((graph.pattern, *sizes, triton_stages.CODE)).encode()
        tag = hashlib.sha256(own.join((*code, b""))).hexdigest()
        return compile_caches.keeping_graph(os.environ[GRAPHS_VARIABLE], tag)

    def unobserved(self, cleanup: ExitStack) -> None:
        cleanup.enter_context(Unobserved())


def _stack(meta: Meta) -> Stack:
    return _traced(meta.get("stack_trace") or "", modules.traced(meta))


@cache
def _traced(stack_trace: str, module: str) -> Stack:
    return frames.keep_user(inductor_graphs.frames_of({"stack_trace": stack_trace}), module)

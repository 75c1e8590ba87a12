"""Compiled code as it runs: Inductor's kernels and calls, with the lines that they came from."""

from __future__ import annotations

import linecache
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from torchgate.worker.lines import frames, modules
from torchgate.worker.lines.frames import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.eager.traffic import Traffic, bytes_moved, does_work
from torchgate.worker.probes.op import Op
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.torch_api.patching import wrap

KERNEL = "generated_kernel"
_FIGURES = ("compiled_kernels", "external_calls", "fallback_calls", "compiled_bytes", "unfused_ops")
# What Inductor is meant to leave to a library. It calls any other op because it cannot fuse it.
_LIBRARY = re.compile(
    r"c10d|mkl|cudnn|onednn|inductor::|attention|convolution|::(randint|_int_mm|_scaled_mm)$"
    r"|::(add|b|baddb|addb)?mm_?$"
)
_TRACED = re.compile(r'File "(.+)", line (\d+), in (?:torch_dynamo_resume_in_(\w+)_at_\d+|(\S+))')
_BUFFER = re.compile(r"\s*(buf\d+) = |.*\bout=(?:\w+\()?(buf\d+)")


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
        from torch._inductor.output_code import CompiledFxGraph

        self.totals: Counter[str] = Counter()
        self.running: list[tuple[_Graph, Stack]] = []
        wrap(self.cleanup, CompiledFxGraph, "__init__", self._compiled)
        wrap(self.cleanup, CompiledFxGraph, "__call__", self._called)
        # Generated code allocates below the dispatcher's view.
        shortcut = f"_empty_strided_{self.watch.device}"
        if hasattr(torch._C._dynamo.guards, shortcut):
            wrap(self.cleanup, torch._C._dynamo.guards, shortcut, self._allocate)

    def after_op(self, op: Op) -> None:
        if self.running:
            graph, callers = self.running[-1]
            op.stack = _joined(graph.buffers.get(_buffer_being_made(), ()), callers)
        if not (self.watch.step.steady and does_work(op)):
            return
        if self.running:
            self._add(op.stack, "external_calls" if _LIBRARY.search(op.name) else "fallback_calls")
            self._add(op.stack, "compiled_bytes", bytes_moved(op))
        elif _in_captured_graph():
            self._add(op.stack, "unfused_ops")

    def finish(self, steps: int) -> Measured:
        return Measured(cost={name: self.totals[name] / steps for name in _FIGURES})

    def _add(self, stack: Stack, figure: str, amount: int = 1) -> None:
        self.totals[figure] += amount
        self.watch.lines.add_per_step(stack, figure, amount)

    def _allocate(self, _: Any, size: Any, stride: Any, dtype: Any) -> Any:
        return torch.empty_strided(size, stride, dtype=dtype, device=self.watch.device)

    def _compiled(
        self, original: Callable[..., None], compiled: Any, call: Any, lowering: Any, *rest: Any
    ) -> None:
        original(compiled, call, lowering, *rest)
        compiled._torchgate = self.watch.attempt(self, _read, lowering)

    def _called(self, original: Callable[..., Any], compiled: Any, inputs: Any) -> Any:
        self.watch.attempt(self, self._enter, compiled)
        try:
            return original(compiled, inputs)
        finally:
            del self.running[-1:]

    def _enter(self, compiled: Any) -> None:
        graph, callers = compiled._torchgate, frames.user_stack(sys._getframe())
        self.running.append((graph, callers))
        traffic = self.watch.probe(Traffic)
        for moved, stacks in graph.kernels if self.watch.step.steady else ():
            own = [_joined(stack, callers) for stack in stacks] or [callers]
            self._add(own[-1], "compiled_kernels")
            traffic.calls[KERNEL] += 1
            for number, stack in enumerate(own):
                share = (moved + number) // len(own)
                self._add(stack, "compiled_bytes", share)
                traffic.add(stack, share)


def _read(lowering: Any) -> _Graph:
    graph = _Graph()
    for node in lowering.scheduler.nodes:
        stacks: dict[Stack, None] = {}
        for part in node.get_nodes():
            own = list(_stacks(part.node))
            stacks |= dict.fromkeys(own)
            graph.buffers |= dict.fromkeys(part.get_buffer_names(), own[-1] if own else ())
        if not (node.is_extern() or type(node).__name__.startswith("Nop")):
            graph.kernels.append((int(node.get_read_write_buffers_sizes()), list(stacks)))
    return graph


def _stacks(operation: Any) -> Iterator[Stack]:
    """In the graph's order. A call of one op also lists the ops that made its inputs."""
    main = getattr(operation, "origin_node", None) if hasattr(operation, "op_overload") else None
    for origin in [main] if main else sorted(operation.origins):
        places = reversed(_TRACED.findall(origin.meta.get("stack_trace") or ""))
        named = ((file, int(line), resumed or name) for file, line, resumed, name in places)
        if (stack := frames.keep_user(named, modules.traced(origin.meta))) != ():
            yield stack


def _joined(traced: Stack, callers: Stack) -> Stack:
    """Dynamo's rewritten frame of the compiled function itself is among the callers."""
    inside = {(file, function) for file, _, function in traced}
    outer = (frame for frame in callers if (frame[0], frame[2]) not in inside)
    return frames.detailed(
        (*traced, *outer)[: frames.MAX_DEPTH], *frames.details(callers if traced == () else traced)
    )


def _callers() -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame := frame and frame.f_back:
        yield frame


def _buffer_being_made() -> str:
    for frame in _callers():
        if "assert_size_stride" in frame.f_globals:
            found = _BUFFER.match(linecache.getline(frame.f_code.co_filename, frame.f_lineno))
            return (found[1] or found[2]) if found else ""
    return ""


def _in_captured_graph() -> bool:
    """Whether a backend such as aot_eager is running a graph one op at a time."""
    files = (frame.f_code.co_filename for frame in _callers())
    captured = any(
        f.startswith("<eval_with_key>") or f.endswith("fx/interpreter.py") for f in files
    )
    return captured and any(file.endswith("_dynamo/eval_frame.py") for file in files)


class CompiledTraffic(Traffic):
    """Without the generated kernels its figure would be too low."""

    needs = (Inductor,)

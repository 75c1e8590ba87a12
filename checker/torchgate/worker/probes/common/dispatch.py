"""Emits an event for every op that is dispatched, with the user's line behind it."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import cache
from types import FrameType
from typing import Any, ClassVar

import torch

from torchgate.trace import op_names
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import executed, frames, recomputed
from torchgate.worker.probes.events import Batch, Op, SubclassOp
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.simulate.gpu import native
from torchgate.worker.torch_api import dispatch_modes, dynamo_guards, loaders, names, ops, patches
from torchgate.worker.torch_api.dispatch_modes import Layer
from torchgate.worker.torch_api.patching import never_compiled
from torchgate.worker.torch_api.tensors import in_batch, is_fake, is_wrapper_subclass, tensors

MAX_NODES = 500_000
_CALLS = names.COMPILED_CALL.name, names.UNCOMPILED_CALL.name
Place = tuple[Stack, bool]  # the user's stack, and whether it is under torch.compile
_one_at_a_time, _NO_LOCK = threading.RLock(), nullcontext()
os.register_at_fork(after_in_child=lambda: globals().update(_one_at_a_time=threading.RLock()))


class Dispatch(Probe):
    """Turns torch.compile off, since the ops inside its kernels cannot be seen."""

    name = "ops"
    # Without autograd, as in inference mode, composite ops such as linear arrive whole.
    decomposes = True
    # A subclass such as DTensor does its work in ops on the plain tensors that it wraps.
    unwraps = True
    hears_other_threads = True
    # The one that other threads' ops go to.
    current: ClassVar[Dispatch | None] = None

    def start(self) -> None:
        self.thread = threading.get_ident()
        # A virtual GPU's log does not say which thread's op launched a kernel.
        self.shares_a_log = native.is_loaded()
        self.forward: dict[tuple[Mode, int], Place] = {}
        self.places: dict[Place, Place] = {}
        self.modules: recomputed.Modules = defaultdict(set)
        # Looked up here, so that their absence fails the probe and not the workload.
        self.current_node = names.CURRENT_NODE.get()
        self.next_node_number = names.NEXT_NODE_NUMBER.get()
        for name in (names.PUSH_MODE, names.POP_MODE, names.FAKE_TENSOR, names.HAS_KERNEL):
            name.get()
        self.install()
        if self.observer.hints.first_traced < 0:
            self.enter()

    def install(self) -> None:
        if self.observer.hints.compiled:
            self.cleanup.enter_context(torch.compiler.set_stance("force_eager"))
        follow_threads()
        self.mode = Mode(self)

    def enter(self) -> None:
        if self.hears_other_threads:
            Dispatch.current = self
            self.cleanup.callback(setattr, Dispatch, "current", None)
            patches.AWAIT_BATCH.wrap(self.cleanup, never_compiled(self._await_batch))
        self.cleanup.enter_context(dispatch_modes.entered(self.mode.torch_mode))

    def begin(self, step: Step) -> None:
        self.forward.clear()
        if step.index == self.observer.hints.first_traced:
            self.enter()

    def end(self, step: Step) -> None:
        """A step may begin inside one of torch's hooks, which restores the modes afterwards."""
        is_first = step.index == self.observer.hints.first_traced
        if is_first and self.mode.torch_mode not in names.ACTIVE_MODES():
            raise RuntimeError("the step removed the dispatch mode that follows its ops")

    def dispatch(self, mode: Mode, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A nested tensor has kernels of its own for many composite ops.
        if (
            self.decomposes
            and ops.is_composite(func, self.observer.device)
            and not any(t.is_nested for t in tensors(args))
        ):
            names.PUSH_MODE(mode.torch_mode)
            try:
                return patches.decomposition(func)(*args, **kwargs)
            finally:
                names.POP_MODE()
        return self.observe(mode, func, ops.name_of(func), args, kwargs)

    def unwrap(self, mode: Mode, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the op again with the mode on, and then stand aside for the subclass."""
        mode.defers_to_subclass = True
        mode.wrappers += 1
        names.PUSH_MODE(mode.torch_mode)
        try:
            result = func(*args, **kwargs)
        finally:
            names.POP_MODE()
            mode.defers_to_subclass = False
            mode.wrappers -= 1
        if not mode.wrappers:
            self.observer.emit(
                self.describe(SubclassOp, mode, func, ops.name_of(func), args, kwargs, result)
            )
        return result

    def observe(
        self,
        mode: Mode,
        func: Any,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if loaders.is_waiting():
            return func(*args, **kwargs)
        with _one_at_a_time if self.shares_a_log else _NO_LOCK:
            self.observer.before_op()
            result = func(*args, **kwargs)
            # Under a trace function, the probes would take several times as long.
            if is_watched := (tracer := sys.gettrace()) in executed.TRACERS:
                sys.settrace(None)
            op = self.describe(Op, mode, func, name, args, kwargs, result)
            if self._is_part_of_step(op):
                self.observer.emit(op)
            if is_watched:
                sys.settrace(tracer)
        return result

    def _await_batch(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        batch = take(iterator)
        self.observer.emit(Batch(frames.user_stack(sys._getframe()), list(in_batch(batch))))
        return batch

    def _is_part_of_step(self, op: Op) -> bool:
        """Not so what another thread does on the host, such as pinning a batch."""
        if op.in_other_thread and not op.touches(self.observer.device):
            return False
        is_fake_op = any(map(is_fake, op.outputs))
        return not (is_fake_op and is_shape_inference(self.observer.hints.shapes_only))

    def describe(
        self,
        kind: type[Op],
        mode: Mode,
        func: Any,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: Any,
    ) -> Op:
        inputs, outputs = tensors((*args, *kwargs.values())), tensors([result])
        stack, compiled = self.place(mode)
        return kind(
            *(stack, func, name, args, kwargs, inputs, outputs, result, compiled),
            backward=self.current_node() is not None,
            in_other_thread=mode.probe is None,
        )

    def here(self) -> Stack:
        """The stack that an op would get now."""
        return self.place(self.mode)[0]

    def place(self, mode: Mode) -> Place:
        """For a backward op, that of its forward op. Each thread numbers its own nodes."""
        # A frame that held itself would be a cycle, and keep the op's tensors alive.
        node, frame = self.current_node(), sys._getframe(1)
        if node is not None and (found := self.forward.get((mode, names.node_number(node)))):
            again = recomputed.stack_of(frame, found[0], self.modules)
            return found if again is None else self._remember(mode, (again, found[1]))
        stack = frames.user_stack(frame)
        if threading.get_ident() != self.thread and not stack:
            frame = sys._current_frames()[self.thread]
            stack = frames.user_stack(frame)
        place = stack, self.observer.hints.compiled and _under_compile(frame)
        return self._remember(mode, place) if node is None else place

    def _remember(self, mode: Mode, place: Place) -> Place:
        """For the backward op of the node that this op has made, if it made one."""
        if len(self.forward) >= MAX_NODES:
            self.forward.clear()
        if place not in self.places:
            self.modules[(*place[0],)].add(frames.details(place[0])[1])
        place = self.places.setdefault(place, place)
        self.forward.setdefault((mode, self.next_node_number() - 1), place)
        return place


class WholeOps(Dispatch):
    """For a device that has composite ops of its own, and would run their parts differently."""

    decomposes = False
    unwraps = False


class LazyDispatch(WholeOps):
    """XLA lowers einsum without dispatching it."""

    def install(self) -> None:
        super().install()
        patches.NATIVE_EINSUM.wrap(self.cleanup, self._einsum)

    def dispatch(self, mode: Mode, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _as_without_mode(super().dispatch(mode, func, args, kwargs), args)

    def _einsum(self, einsum: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self.observe(self.mode, einsum, op_names.EINSUM, args, kwargs)


class DispatchBesideCompile(WholeOps):
    """Leaves torch.compile on, and so sees only the ops that run outside its kernels."""

    unwraps = True
    hears_other_threads = False

    def install(self) -> None:
        dynamo_guards.ignore_modes(self.cleanup, self.attempt)
        self.mode = Mode(self, beside_compile=True)

    def attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        return self.observer.attempt(self, action, *arguments)


class CompiledDispatch(DispatchBesideCompile):
    decomposes = True
    hears_other_threads = True


class Mode:
    """One thread's dispatch mode. Another thread's has no probe, since it may outlive any."""

    def __init__(self, probe: Dispatch | None, beside_compile: bool = False) -> None:
        self.probe = probe
        self.defers_to_subclass = False
        # How many ops on subclasses are under way.
        self.wrappers = 0
        self.torch_mode = dispatch_modes.make(Layer.OBSERVER, self._dispatch, beside_compile)

    def _dispatch(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        probe = self.probe or Dispatch.current
        if probe is None or ops.name_of(func) == op_names.DEVICE_OF:
            return func(*args, **kwargs)
        if probe.unwraps and any(map(is_wrapper_subclass, types)):
            # Calling detach again would detach its own result, without end.
            if not (self.defers_to_subclass or ops.name_of(func) == op_names.DETACH):
                return probe.unwrap(self, func, args, kwargs)
            self.defers_to_subclass = False
            return NotImplemented
        return probe.dispatch(self, func, args, kwargs)


@cache
def follow_threads() -> None:
    """A dispatch mode belongs to one thread, so each that starts from now on gets its own."""

    def start(original: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        run = thread.run

        def run_observed() -> None:
            # Popping frees a mode that nothing else refers to, and then returns it.
            mode = Mode(None)
            names.PUSH_MODE(mode.torch_mode)
            try:
                run()
            finally:
                names.POP_MODE()

        thread.run = run_observed  # type: ignore[method-assign]
        original(thread)

    patches.THREAD_START.wrap(ExitStack(), start)


def _as_without_mode(result: Any, args: tuple[Any, ...]) -> Any:
    """torch_xla wraps each new tensor for functionalization, except under a dispatch mode.

    Left bare, the tensor would take other code paths, and so other graphs, than when counted.
    """
    is_new = (
        isinstance(result, torch.Tensor)
        and result.is_xla
        and not any(t.is_xla for t in tensors(args))
    )
    disabled = os.environ.get("XLA_DISABLE_FUNCTIONALIZATION", "0").lower() in ("1", "true")
    if is_new and not disabled and not names.IS_FUNCTIONAL(result):
        return names.TO_FUNCTIONAL(result)
    return result


def is_shape_inference(shapes_only: bool) -> bool:
    """DTensor and the compilers try ops on fake tensors, to learn their results' shapes."""
    return not shapes_only or dispatch_modes.in_fake_mode()


def _under_compile(frame: FrameType | None) -> bool:
    """torchgate's own hooks are hidden from Dynamo too, which says nothing about the step."""
    called_own = False
    while frame is not None:
        code = frame.f_code
        is_call = code.co_name in _CALLS and code.co_filename.endswith(names.COMPILED_CALL.file)
        if is_call and ((compiled := names.COMPILED_CALL.has(code)) or not called_own):
            return compiled
        called_own, frame = code.co_filename.startswith(frames.OWN), frame.f_back
    return False

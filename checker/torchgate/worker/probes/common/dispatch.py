"""Emits an event for every op that is dispatched, with the user's line behind it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, ClassVar

import torch

from torchgate.trace import op_names
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.lines.following import Unwatched
from torchgate.worker.lines.places import Place, Places
from torchgate.worker.probes.common.recorder import Ops
from torchgate.worker.probes.events import Batch, Op
from torchgate.worker.torch_api import dispatch_modes, dynamo_guards, loaders, names, ops, patches
from torchgate.worker.torch_api.dispatch_modes import Layer
from torchgate.worker.torch_api.patching import calls_the_program, never_compiled
from torchgate.worker.torch_api.tensors import in_batch, is_fake, is_wrapper_subclass, tensors

MAX_NODES = 500_000


class Dispatch(Ops):
    """With torch.compile on, it sees only the ops that run outside Inductor's kernels."""

    # Without autograd, as in inference mode, composite ops such as linear arrive whole.
    decomposes = True
    # A subclass such as DTensor does its work in ops on the plain tensors that it wraps.
    unwraps = True
    hears_other_threads = True
    # The one that other threads' ops go to.
    current: ClassVar[Dispatch | None] = None

    def start(self) -> None:
        self.places, self.mode = Places(), Mode(self)
        # By its thread's mode and its number: the place that made each autograd node.
        self.forward: dict[tuple[Mode, int], Place] = {}
        # Looked up here, so that their absence fails the probe and not the workload.
        self.current_node = names.CURRENT_NODE.get()
        self.next_node_number = names.NEXT_NODE_NUMBER.get()
        for name in (names.PUSH_MODE, names.POP_MODE, names.FAKE_TENSOR, names.HAS_KERNEL):
            name.get()
        if self.observer.hints.compiled:
            self.cleanup.enter_context(torch.compiler.set_stance("force_eager"))
        else:
            dynamo_guards.ignore_modes(self.cleanup, self.attempt)
        if self.hears_other_threads:
            follow_threads()
            patches.AWAIT_BATCH.wrap(self.cleanup, never_compiled(self._await_batch))
        # The mode is on while the watched steps last, and while a phase does.
        self.uses, self.entered = 0, self.cleanup.enter_context(ExitStack())
        self.begin_phase()
        self.cleanup.callback(setattr, self, "uses", 0)

    def attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        return self.observer.attempt(self, action, *arguments)

    def begin_phase(self) -> None:
        self.uses += 1
        if self.hears_other_threads:
            Dispatch.current = self
        if self.mode.torch_mode not in names.ACTIVE_MODES():
            self.entered.enter_context(dispatch_modes.entered(self.mode.torch_mode))

    def end_phase(self, *_: object) -> None:
        self.uses -= 1
        if not self.uses and names.ACTIVE_MODES()[-1:] == [self.mode.torch_mode]:
            self.entered.close()

    end_steps = end_phase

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

    def observe(
        self, mode: Mode, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if loaders.is_waiting() or not self.uses:
            return func(*args, **kwargs)
        self.observer.before_op()
        result = mode.run(func, name, args, kwargs)
        inputs, outputs = tensors((*args, *kwargs.values())), tensors([result])
        place, backward = self.place(mode), self.current_node() is not None
        op = Op(
            *(place.stack, func, name, args, kwargs, inputs, outputs, result),
            *(place, backward, mode.probe is None),
        )
        if self._is_part_of_step(op):
            self.observer.emit(op)
        return result

    def _await_batch(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        batch = take(iterator)
        with Unwatched():
            self.observer.emit(Batch(frames.user_stack(sys._getframe()), list(in_batch(batch))))
        return batch

    def _is_part_of_step(self, op: Op) -> bool:
        """Not so what a loader or another thread does on the host, such as pinning a batch."""
        if (op.in_other_thread or loaders.is_preparing()) and not op.touches(self.observer.device):
            return False
        is_fake_op = any(map(is_fake, op.outputs))
        return not (is_fake_op and is_shape_inference(self.observer.hints.shapes_only))

    def stack_of_node(self, number: int) -> Stack:
        return self.forward.get((self.mode, number), Place()).stack

    def place(self, mode: Mode) -> Place:
        """The first op after a node was made is the one that it belongs to."""
        node = self.current_node()
        forward = node and self.forward.get((mode, names.node_number(node)))
        # A frame that held itself would be a cycle, and keep the op's tensors alive.
        place = self.places.at(sys._getframe(1), forward)
        if len(self.forward) >= MAX_NODES:
            self.forward.clear()
        if node is None or torch.is_grad_enabled():
            self.forward.setdefault((mode, self.next_node_number() - 1), place)
        return place


class LazyDispatch(Dispatch):
    """XLA has composite ops of its own, and lowers einsum without dispatching it."""

    decomposes = unwraps = False

    def start(self) -> None:
        super().start()
        patches.NATIVE_EINSUM.wrap(self.cleanup, self._einsum)

    def dispatch(self, mode: Mode, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _as_without_mode(super().dispatch(mode, func, args, kwargs), args)

    def _einsum(self, einsum: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self.observe(self.mode, einsum, op_names.EINSUM, args, kwargs)


class OwnThreadDispatch(Dispatch):
    """For a program that torchgate did not start."""

    decomposes = hears_other_threads = False


class Mode:
    """One thread's dispatch mode. Another thread's has no probe, since it may outlive any."""

    def __init__(self, probe: Dispatch | None) -> None:
        self.probe = probe
        # For each op that is under way.
        self.unwatched: list[Unwatched] = []
        self.torch_mode = dispatch_modes.make(Layer.OBSERVER, self._dispatch)

    @calls_the_program
    def run(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Another library's op may run Python, which is the program's own."""
        if op_names.is_torchs_own(name) or not self.unwatched:
            return func(*args, **kwargs)
        self.unwatched[-1].__exit__()
        try:
            return func(*args, **kwargs)
        finally:
            self.unwatched[-1].__enter__()

    def _dispatch(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        probe = self.probe or Dispatch.current
        with (unwatched := Unwatched()):
            self.unwatched.append(unwatched)
            try:
                if probe is None or ops.name_of(func) == op_names.DEVICE_OF:
                    return func(*args, **kwargs)
                if probe.unwraps and any(map(is_wrapper_subclass, types)):
                    return NotImplemented
                return probe.dispatch(self, func, args, kwargs)
            finally:
                self.unwatched.pop()


@contextmanager
def unobserved() -> Iterator[None]:
    """Takes the main thread's mode off, if it is on."""
    own = Dispatch.current.mode.torch_mode if Dispatch.current else None
    if is_on := names.ACTIVE_MODES()[-1:] == [own]:
        names.POP_MODE()
    try:
        yield
    finally:
        if is_on:
            names.PUSH_MODE(own)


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

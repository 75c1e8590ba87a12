"""Sees every op that is dispatched, with the user's line behind it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from types import FrameType
from typing import Any, ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from torchgate.worker.lines import frames
from torchgate.worker.lines.frames import Stack
from torchgate.worker.probes.op import Op, is_fake, is_wrapper, tensors
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import dynamo_guards
from torchgate.worker.torch_api.patching import wrap

MAX_NODES = 500_000
_DEVICE_OF = torch.ops.prim.device.default
_DETACH = torch.ops.aten.detach.default
_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE
Place = tuple[Stack, bool]  # the user's stack, and whether it is under torch.compile


class Dispatch(Probe):
    """Hands each op to the other probes. Ops can only be seen with torch.compile off."""

    name = "ops"
    # Without autograd, as in inference mode, composite ops such as linear arrive whole.
    decomposes = True
    # A subclass such as DTensor does its work in ops on the plain tensors that it wraps.
    unwraps = True
    # The one that other threads' ops go to.
    current: ClassVar[Dispatch | None] = None

    def start(self) -> None:
        self.thread = threading.get_ident()
        self.forward: dict[tuple[Mode, int], Place] = {}
        self.places: dict[Place, Place] = {}
        # Looked up here, so that their absence fails the probe and not the workload.
        self.current_node = torch._C._current_autograd_node
        self.next_node_number = torch._C._autograd._get_sequence_nr
        self.install()

    def install(self) -> None:
        if self.watch.hints.compiled:
            self.cleanup.enter_context(torch.compiler.set_stance("force_eager"))
        follow_threads()
        Dispatch.current = self
        self.cleanup.callback(setattr, Dispatch, "current", None)
        self.mode = self.cleanup.enter_context(Mode(self))

    def begin(self, step: Step) -> None:
        self.forward.clear()

    def dispatch(self, mode: Mode, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.decomposes and _is_composite(func):
            _push_mode(mode)
            try:
                return func.decompose(*args, **kwargs)
            finally:
                _pop_mode()
        return self.observe(mode, func, _name(func), args, kwargs)

    def unwrap(self, mode: Mode, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the op again with the mode on, and then stand aside for the subclass."""
        mode.standing_aside = True
        mode.wrappers += 1
        _push_mode(mode)
        try:
            result = func(*args, **kwargs)
        finally:
            _pop_mode()
            mode.standing_aside = False
            mode.wrappers -= 1
        if not mode.wrappers:
            self.watch.after_wrapper_op(
                self.describe(mode, func, _name(func), args, kwargs, result)
            )
        return result

    def observe(
        self,
        mode: Mode,
        func: Any,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        by_name: bool = False,
    ) -> Any:
        self.watch.before_op()
        result = self.run(mode, func, args, kwargs)
        op = self.describe(mode, func, name, args, kwargs, result, by_name)
        if not (any(map(is_fake, op.outputs)) and _is_a_trial(self.watch.hints.shapes_only)):
            self.watch.after_op(op)
        return result

    def describe(
        self,
        mode: Mode,
        func: Any,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: Any,
        by_name: bool = False,
    ) -> Op:
        inputs, outputs = tensors((*args, *kwargs.values())), tensors([result])
        backward = self.current_node() is not None
        place = self.place(mode)
        return Op(
            func,
            name,
            args,
            kwargs,
            inputs,
            outputs,
            result,
            *place,
            backward,
            by_name or not mode.probe or mode.wrappers > 0,
        )

    def run(self, mode: Mode, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def place(self, mode: Mode) -> Place:
        """For a backward op, that of its forward op. Each thread numbers its own nodes."""
        node = self.current_node()
        if node is not None and (found := self.forward.get((mode, node._sequence_nr()))):
            return found
        # A frame that held itself would be a cycle, and keep the op's tensors alive.
        frame = sys._getframe(1)
        stack = frames.user_stack(frame)
        if threading.get_ident() != self.thread and not stack:
            frame = sys._current_frames()[self.thread]
            stack = frames.user_stack(frame)
        place = stack, _under_compile(frame)
        if node is None:
            if len(self.forward) >= MAX_NODES:
                self.forward.clear()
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
        self.through_torch = False
        wrap(self.cleanup, torch, "einsum", self._torch_einsum)
        wrap(self.cleanup, torch._VF, "einsum", self._einsum)

    def dispatch(self, mode: Mode, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _as_without_mode(super().dispatch(mode, func, args, kwargs), args)

    def _torch_einsum(self, einsum: Callable[..., Any], *args: Any) -> Any:
        self.through_torch = True
        try:
            return einsum(*args)
        finally:
            self.through_torch = False

    def _einsum(self, einsum: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self.observe(self.mode, einsum, "aten::einsum", args, kwargs, not self.through_torch)


class DispatchBesideCompile(WholeOps):
    """Leaves torch.compile on, and so sees only the ops that run outside its kernels."""

    unwraps = True

    def install(self) -> None:
        class Shielded(Mode):
            __torch_dispatch__ = torch.compiler.disable(Mode.__torch_dispatch__)

        dynamo_guards.ignore_modes(self.cleanup, self.attempt)
        self.mode = self.cleanup.enter_context(Shielded(self))

    def attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        return self.watch.attempt(self, action, *arguments)


class CompiledDispatch(DispatchBesideCompile):
    decomposes = True

    def install(self) -> None:
        super().install()
        Dispatch.current = self
        self.cleanup.callback(setattr, Dispatch, "current", None)


class Mode(TorchDispatchMode):  # type: ignore[misc]
    """Without a probe it is another thread's, which may outlive any one probe."""

    supports_higher_order_operators = True

    def __init__(self, probe: Dispatch | None) -> None:
        super().__init__()
        self.probe = probe
        self.standing_aside = False
        # How many ops on subclasses are under way.
        self.wrappers = 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        probe = self.probe or Dispatch.current
        if probe is None or func is _DEVICE_OF:
            return func(*args, **kwargs or {})
        if probe.unwraps and any(map(is_wrapper, types)):
            # Calling detach again would detach its own result, without end.
            if not (self.standing_aside or func is _DETACH):
                return probe.unwrap(self, func, args, kwargs or {})
            self.standing_aside = False
            return NotImplemented
        return probe.dispatch(self, func, args, kwargs or {})


@cache
def follow_threads() -> None:
    """A dispatch mode belongs to one thread, so each that starts from now on gets its own."""

    def start(original: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        run = thread.run

        def run_observed() -> None:
            # Popping frees a mode that nothing else refers to, and then returns it.
            mode = Mode(None)
            _push_mode(mode)
            try:
                run()
            finally:
                _pop_mode()

        thread.run = run_observed  # type: ignore[method-assign]
        original(thread)

    wrap(ExitStack(), threading.Thread, "start", start)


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
    if is_new and not disabled and not torch._is_functional_tensor(result):
        return torch._to_functional_tensor(result)
    return result


def _is_a_trial(shapes_only: bool) -> bool:
    """DTensor and the compilers try ops on fake tensors, to learn their results' shapes."""
    return not shapes_only or torch._C._get_dispatch_mode(_FAKE_MODE) is not None


def _under_compile(frame: FrameType | None) -> bool:
    while frame is not None:
        code = frame.f_code
        if code.co_name in ("compile_wrapper", "_fn") and code.co_filename.endswith(
            "eval_frame.py"
        ):
            return code.co_name == "compile_wrapper"
        frame = frame.f_back
    return False


@cache
def _name(func: Any) -> str:
    return str(func.name().partition(".")[0])


@cache
def _is_composite(func: Any) -> bool:
    return bool(
        func.namespace == "aten"
        and torch._C._dispatch_has_kernel(func.name())
        and func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
        and not func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU)
    )

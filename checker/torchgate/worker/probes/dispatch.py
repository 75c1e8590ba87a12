"""Sees every op that is dispatched, with the user's line behind it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchgate.worker import frames
from torchgate.worker.frames import Stack
from torchgate.worker.probes.op import Op, tensors

MAX_NODES = 500_000


class Dispatch(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, before: Callable[[], None], after: Callable[[Op], None], decompose: bool
    ) -> None:
        super().__init__()
        self.before = before
        self.after = after
        self.decompose = decompose
        self.thread = threading.get_ident()
        self.forward: dict[int, tuple[Stack, bool]] = {}
        self.stacks: dict[tuple[Stack, bool], tuple[Stack, bool]] = {}
        # Looked up here, so that their absence fails the probe and not the workload.
        self.current_node = torch._C._current_autograd_node
        self.next_node_number = torch._C._autograd._get_sequence_nr

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Without autograd, as in inference mode, composite ops such as linear arrive whole.
        if self.decompose and _is_composite(func):
            with self:
                return func.decompose(*args, **kwargs)
        return _as_without_mode(self.observe(func, _name(func), args, kwargs), args)

    def observe(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.before()
        result = func(*args, **kwargs)
        inputs = tensors((*args, *kwargs.values()))
        self.after(
            Op(
                func,
                name,
                args,
                kwargs,
                inputs,
                tensors([result]),
                result,
                *self.where(),
                self.current_node() is not None,
            )
        )
        return result

    def where(self) -> tuple[Stack, bool]:
        """The user's stack, or for a backward op that of its forward op, and if it is compiled."""
        node = self.current_node()
        if node is not None and (found := self.forward.get(node._sequence_nr())):
            return found
        # A frame that held itself would be a cycle, and keep the op's tensors alive.
        frame = sys._getframe(1)
        if threading.get_ident() != self.thread:
            frame = sys._current_frames()[self.thread]
        place = frames.user_stack(frame), _under_compile(frame)
        if node is None:
            if len(self.forward) >= MAX_NODES:
                self.forward.clear()
            place = self.stacks.setdefault(place, place)
            self.forward.setdefault(self.next_node_number() - 1, place)
        return place


class BesideCompile(Dispatch):
    """Leaves torch.compile on, and so sees only the ops that run outside its kernels."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return super().__torch_dispatch__(func, types, args, kwargs)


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

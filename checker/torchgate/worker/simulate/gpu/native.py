"""Python's side of the virtual GPU's native libraries."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda import records
from torchgate.virtual.cuda.records import Kind
from torchgate.worker.lines import frames
from torchgate.worker.lines.following import Unwatched
from torchgate.worker.torch_api import names
from torchgate.worker.torch_api.patching import never_compiled

_LOCATE = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int)
_NOTIFY = ctypes.CFUNCTYPE(None, ctypes.c_int, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 2)
_TRITON = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.POINTER(ctypes.c_int64)] * 2)


class Problem(NamedTuple):
    size: int
    call: str
    op: str
    stack: Stack


def is_loaded() -> bool:
    return records.FOLDER_VARIABLE in os.environ


@cache
def text(address: int | None) -> str:
    """A call's or an op's name in a record."""
    return ctypes.string_at(address).decode(errors="replace") if address else ""


class Gpu:
    def __init__(self) -> None:
        folder = os.environ[records.FOLDER_VARIABLE]
        # No call gives up the interpreter's lock, since none takes long.
        self.driver = ctypes.PyDLL(os.path.join(folder, records.DRIVER))
        self.hooks = ctypes.PyDLL(os.path.join(folder, records.HOOKS))
        self.driver.gpu_zero.argtypes = ctypes.c_void_p, ctypes.c_size_t
        self.hooks.gpu_contents.argtypes = (ctypes.c_void_p,)
        self.hooks.gpu_set_contents.argtypes = ctypes.c_void_p, ctypes.c_int
        self.hooks.gpu_mark_made_up.argtypes = (ctypes.c_void_p,)
        self.hooks.gpu_is_made_up.argtypes = (ctypes.c_void_p,)
        self.hooks.gpu_allocation.argtypes = ctypes.c_void_p, ctypes.c_void_p
        self.hooks.gpu_place_of_node.argtypes = (ctypes.c_uint64,)
        self.unlimited = ctypes.c_int.in_dll(self.driver, "gpu_unlimited")
        self.group_size = ctypes.c_int.in_dll(self.driver, "gpu_group_size")
        self.group_local = ctypes.c_int.in_dll(self.driver, "gpu_group_local")
        self.summed_over = ctypes.c_int.in_dll(self.driver, "gpu_summed_over")
        self.capturing = ctypes.c_uint32.in_dll(self.driver, "gpu_capturing")
        self.backlog, self.calls, self.memory_calls, self.step, self.precision = (
            ctypes.c_int64.in_dll(self.hooks, f"gpu_{name}")
            for name in ("backlog", "calls", "memory_calls", "step", "precision")
        )
        self.on_replay: Callable[[int], None] = lambda graph: None
        # By kind: the first unmodelled call, and the latest lack of memory or of addresses.
        self.problems: dict[int, Problem] = {}
        # Native code cannot pass an exception on.
        self.failure: Exception | None = None

    def start_trace(self, locate: Callable[[Any, int], int], number: Callable[..., int]) -> None:
        """`locate` gets the calling frame. `places.h` has the rest of its contract."""

        def find_place(forward: int) -> int:
            return int(self._attempt(locate, sys._getframe().f_back, forward) or 0)

        def notify(*record: int) -> None:
            self._attempt(self._notified, *record)

        def number_launch(*launch: Any) -> int:
            return int(self._attempt(number, *launch) or 0)

        self.on_triton = _TRITON(never_compiled(number_launch))
        self.hooks.gpu_follow_triton(self.on_triton)
        self.callbacks = _LOCATE(never_compiled(find_place)), _NOTIFY(never_compiled(notify))
        self.hooks.gpu_start_trace(*self.callbacks, ctypes.py_object(names.MODULE_CALL_CODE.get()))

    def mark_made_up(self, storage: Any) -> None:
        """One on the host. Large copies of it are then left as zeros, which take no memory."""
        self.hooks.gpu_mark_made_up(names.address_of_storage(storage))

    def _attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        with Unwatched():
            try:
                return action(*arguments)
            except Exception as error:
                self.failure = self.failure or error

    def _notified(self, kind: int, size: int, detail: int, call: int, op: int) -> None:
        if kind == Kind.REPLAY:
            self.on_replay(detail)
        elif kind != Kind.UNMODELLED or kind not in self.problems:
            stack = frames.user_stack(sys._getframe())
            self.problems[kind] = Problem(size, text(call), text(op), stack)


@cache
def gpu() -> Gpu:
    return Gpu()


class Unobserved(Unwatched):
    """Inside `with`, ops run bare: no hook, mode or probe sees them, and no call is counted."""

    def __enter__(self) -> None:
        super().__enter__()
        self.functions: Any = names.WITHOUT_FUNCTION_MODES()
        self.functions.__enter__()
        gpu().hooks.gpu_pause(1)

    def __exit__(self, *_: object) -> None:
        gpu().hooks.gpu_pause(0)
        self.functions.__exit__(None, None, None)
        super().__exit__()

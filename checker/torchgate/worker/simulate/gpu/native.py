"""Python's side of the virtual GPU's native libraries, and the one reader of their log."""

from __future__ import annotations

import ctypes
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from threading import Lock, main_thread
from typing import Any

from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda import records
from torchgate.virtual.cuda.records import RECORD, Kind, Record
from torchgate.worker.lines import frames
from torchgate.worker.simulate.gpu.allocations import Allocations
from torchgate.worker.torch_api import names
from torchgate.worker.torch_api.patching import never_compiled

# Gets the records without those that a CUDA graph has captured, and with them.
Reader = Callable[[Stack, list[Record], list[Record]], None]
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
# Finding the line of every allocation would take longer than the step itself.
MOST_LOCATED = 300
# These are always seen at once, and so with their line.
_URGENT = frozenset(
    {Kind.CAPTURE, Kind.REPLAY, Kind.OUT_OF_MEMORY, Kind.NO_ADDRESSES, Kind.UNMODELLED}
)


def is_loaded() -> bool:
    return records.FOLDER_VARIABLE in os.environ


@cache
def text(address: int) -> str:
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
        self.unlimited = ctypes.c_int.in_dll(self.driver, "gpu_unlimited")
        self.group_size = ctypes.c_int.in_dll(self.driver, "gpu_group_size")
        self.summed_over = ctypes.c_int.in_dll(self.driver, "gpu_summed_over")
        self.capturing = ctypes.c_uint32.in_dll(self.driver, "gpu_capturing")
        self.digest = ctypes.c_uint64.in_dll(self.hooks, "gpu_digest")
        self.ops = ctypes.c_uint64.in_dll(self.hooks, "gpu_ops")
        self.other_threads = ctypes.c_int.in_dll(self.hooks, "gpu_other_threads")
        self.most_located = ctypes.c_uint32.in_dll(self.hooks, "gpu_most_located")
        self.most_located.value = MOST_LOCATED
        self.reader: Reader | None = None
        self.allocations = Allocations()
        self.start = ctypes.c_void_p()
        self.take_log = partial(self.driver.gpu_take_log, ctypes.byref(self.start))
        self.graphs: dict[int, list[Record]] = defaultdict(list)
        self.on_replay: Callable[[int], None] = lambda graph: None
        # The latest record of each urgent kind, and the first of an unmodelled call.
        self.seen: dict[int, tuple[Record, Stack]] = {}
        # Native code cannot pass an exception on.
        self.failure: Exception | None = None
        self.reading = Lock()
        self.callback = _CALLBACK(never_compiled(self._called))
        self.driver.gpu_listen(self.callback, ctypes.pythonapi.Py_AddPendingCall)
        self.locate((), ())

    def locate(self, outside_ops: Iterable[Kind], inside_ops: Iterable[Kind]) -> None:
        """Have the log read as soon as it has a record of one of these kinds."""
        masks = (ctypes.c_uint32 * 2).in_dll(self.driver, "gpu_urgent_kinds")
        masks[:] = [
            sum(1 << kind for kind in {*own, *_URGENT}) for own in (outside_ops, inside_ops)
        ]

    def read_log(self, stack: Stack) -> None:
        """`stack` gets the blame for all that is in it."""
        if not self.reading.acquire(False):
            return
        try:
            if count := self.take_log():
                logged = list(RECORD.iter_unpack(ctypes.string_at(self.start, count * RECORD.size)))
                self.allocations.add(stack, logged, is_exact=not self.most_located.value)
                run = self._without_captured(logged, stack)
                if self.reader:
                    self.reader(stack, run, logged)
        finally:
            self.reading.release()

    def _without_captured(self, logged: list[Record], stack: Stack) -> list[Record]:
        special = [each for each in logged if each[1] or each[0] in _URGENT]
        for record in special:
            kind, graph, _, _, detail, _, _ = record
            if kind not in _URGENT:
                self.graphs[graph].append(record)
            elif kind != Kind.UNMODELLED or kind not in self.seen:
                self.seen[kind] = record, stack
            if kind == Kind.REPLAY:
                self.on_replay(detail)
        return [each for each in logged if not each[1] or each[0] in _URGENT] if special else logged

    def _called(self, _: object) -> int:
        # What follows is no work of the user's Python.
        if profile := sys.getprofile():
            sys.setprofile(None)
        try:
            self.read_log(frames.user_stack(sys._getframe(1)) or _main_stack())
        except Exception as error:
            self.failure = self.failure or error
        finally:
            if profile:
                sys.setprofile(profile)
        return 0


def _main_stack() -> Stack:
    """For a library's thread, such as one that loads weights: the line that waits for it."""
    return frames.user_stack(sys._current_frames().pop(main_thread().ident or 0, None))


@cache
def gpu() -> Gpu:
    return Gpu()


class Unobserved:
    """Inside `with`, ops run bare: no hook, mode or probe sees them, and no call is counted."""

    def __enter__(self) -> None:
        if profile := sys.getprofile():
            sys.setprofile(None)
        self.profile = profile
        self.functions: Any = names.WITHOUT_FUNCTION_MODES()
        self.functions.__enter__()
        gpu().hooks.gpu_pause(1)

    def __exit__(self, *_: object) -> None:
        gpu().hooks.gpu_pause(0)
        self.functions.__exit__(None, None, None)
        if self.profile:
            sys.setprofile(self.profile)

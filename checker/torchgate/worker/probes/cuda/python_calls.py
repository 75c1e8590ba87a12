"""Counts Python's calls in a virtual GPU's native library, which is several times as fast."""

from __future__ import annotations

import ctypes
from array import array
from collections import Counter
from types import CodeType, FrameType

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.probes.common.python_calls import PythonCalls, flags_of
from torchgate.worker.simulate.gpu.native import gpu
from torchgate.worker.torch_api import loaders
from torchgate.worker.torch_api.patching import never_compiled

_QUESTION = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object)


class NativePythonCalls(PythonCalls):
    def start(self) -> None:
        super().start()
        self.stacks: list[Stack] = [()]
        self.questions = [_QUESTION(never_compiled(each)) for each in (_flags, self._number)]
        gpu().hooks.gpu_call_counter.restype = ctypes.py_object
        self.hook = gpu().hooks.gpu_call_counter(*self.questions)

    def unhook(self) -> bool:
        was_own = super().unhook()
        gpu().hooks.gpu_take_calls(taken := (ctypes.c_int64 * 2)())
        for number, calls in Counter(array("I", ctypes.string_at(*taken))).items():
            self.calls[stack := self.stacks[number // 2]] += calls
            if number % 2:
                self.registering[stack] = None
        return was_own

    def _number(self, frame: FrameType) -> int:
        self.stacks.append(frames.user_stack(frame))
        return -1 if loaders.is_waiting() else len(self.stacks) - 1


def _flags(code: CodeType) -> int:
    return flags_of(code.co_filename, code.co_name)

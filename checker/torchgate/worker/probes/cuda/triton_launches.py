"""Reads the arguments of each distinct launch of a Triton kernel."""

from __future__ import annotations

import ctypes
import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from torchgate.estimate.gpu import costs
from torchgate.estimate.gpu.hardware import Hardware
from torchgate.estimate.gpu.kernels import Buffer, TritonLaunch
from torchgate.estimate.gpu.triton import counting, ir
from torchgate.virtual.cuda.records import TRITON_MARK, Contents
from torchgate.worker.lines.following import Unwatched
from torchgate.worker.simulate import virtual
from torchgate.worker.simulate.gpu import block_masks
from torchgate.worker.simulate.gpu.native import gpu

MAX_VALUES = 1 << 16
_TYPES: dict[int, Any] = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}


class TritonLaunches:
    def __init__(self) -> None:
        self.known: list[TritonLaunch] = []
        self.numbers: dict[object, int] = {}

    def number(self, address: int, shape: Any, arguments: Any) -> int:
        """From 1. It gets what `gpu_on_triton` does."""
        letters, code = _loaded(address)
        is_flex = ir.FLEX in code and block_masks.waiting
        counts = block_masks.waiting.popleft() if is_flex else {}
        parameters = zip(letters, ir.parsed(code).parameters, strict=True)
        given = tuple(
            _argument(letter, arguments[number], kind, counts.get(name.removeprefix("%arg_")))
            for number, (letter, (name, kind)) in enumerate(parameters)
        )
        if (key := (code, (shape[0], shape[1], shape[2]), shape[3], given)) not in self.numbers:
            self.known.append(TritonLaunch(*key))
            self.numbers[key] = len(self.known)
        return self.numbers[key]

    def time_candidate(self, time: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Triton's autotuner gets each candidate's estimate, so their order does not matter."""
        last = ctypes.c_int64.in_dll(gpu().hooks, "gpu_last_launch")
        last.value = 0
        found = time(*arguments, **keywords)
        if not (last.value and isinstance(found, list) and found[0] < math.inf):
            return found
        with Unwatched():
            kernel = counting.counted(self.known[last.value - 1], "")
            return [1000 * costs.price(Hardware(virtual.chip()), kernel).seconds] * len(found)


@cache
def _loaded(address: int) -> tuple[str, str]:
    letters, _, code = ctypes.string_at(address).decode().removeprefix(TRITON_MARK).partition("\n")
    return letters, code


def _argument(
    letter: str, place: int, kind: str, sampled: tuple[int, ...] | None
) -> int | Buffer | None:
    """`sampled` stands for its values, unless those are real."""
    if not letter.isalpha():
        return _TYPES[int(letter)].from_address(place).value if letter.isdigit() else None
    address, found = ctypes.c_int64.from_address(place).value, (ctypes.c_int64 * 2)()
    gpu().hooks.gpu_allocation_around(ctypes.c_void_p(address), found)
    size = max(found[0] + found[1] - address, 0)
    contents = gpu().hooks.gpu_contents(found[0]) if letter == "v" else Contents.UNKNOWN
    if contents < Contents.MADE_UP or (sampled and contents != Contents.REAL):
        return Buffer(size, sampled or ())
    width = max(int(re.findall(r"\d+", kind)[0]) // 8, 1)
    values = tuple((_TYPES[width] * min(size // width, MAX_VALUES)).from_address(address))
    # Zeros stay where a kernel that never ran would have counted something.
    return Buffer(size, values if contents == Contents.REAL or any(values) else ())

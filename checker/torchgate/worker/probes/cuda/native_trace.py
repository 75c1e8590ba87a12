"""Reads the trace that a virtual GPU's hooks write, and answers their questions."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from types import FrameType
from typing import Any

from torchgate.trace import entries, op_names
from torchgate.trace.calls import Call
from torchgate.trace.entries import Allocation, CudaCall, Direct, Entry, Origin
from torchgate.trace.trace import Trace
from torchgate.virtual.cuda.records import WAITING_FOR_BATCH, Kind, Row
from torchgate.worker.lines import frames
from torchgate.worker.lines.places import Place, Places
from torchgate.worker.probes.common.calls import Calls, reads_values
from torchgate.worker.probes.cuda.triton_launches import TritonLaunches
from torchgate.worker.probes.events import Op
from torchgate.worker.process import cuda_sources, kernel_costs
from torchgate.worker.simulate.gpu.native import Unobserved, gpu, text
from torchgate.worker.torch_api import loaders, patches, patching, precision
from torchgate.worker.torch_api.signatures import signature_named
from torchgate.worker.torch_api.tensors import tensors

_SCHEMA = "describe(str op, str overload, Any arguments, Any results, int caller) -> int"
# In a row, for each call of CUDA.
_FIELDS = 7
# One op of each kind that has its own setting for TF32.
_WITH_PRECISION = ("aten::mm", op_names.CONVOLUTIONS[0], op_names.CUDNN_RNNS[0])


class NativeTrace:
    """Native code knows a place or a call by its position in a list here."""

    def __init__(self) -> None:
        self.trace, self.places = Trace("cuda"), Places()
        self.calls = Calls(self.trace)
        self.known_places = [Place()] * (WAITING_FOR_BATCH + 1)
        self.place_numbers = {Place(): 0}
        self.known_calls: list[Call] = []
        self.call_numbers: dict[Call, int] = {}
        self.library = patching.define_op(_SCHEMA, self._describe)
        for patch in filter(patching.Patch.exists, patches.PRECISION_SETTERS.values()):
            patch.wrap(ExitStack(), _set_precision, from_dynamo=True)
        _set_precision(bool)
        self.launches = TritonLaunches()
        gpu().start_trace(self._locate, self.launches.number)

    def take(self) -> tuple[Iterator[Entry], array[int]]:
        """The entries that are new since the last call, and the numbers of all that have come."""
        gpu().hooks.gpu_settle()
        gpu().hooks.gpu_take_trace(parts := (ctypes.c_int64 * 4)())
        rows = array("q", ctypes.string_at(parts[0], parts[1]))
        return map(self._entry, _split(rows)), array("I", ctypes.string_at(parts[2], parts[3]))

    def _locate(self, frame: FrameType | None, forward: int) -> int:
        if loaders.is_waiting():
            return 2 * WAITING_FOR_BATCH
        place = self.places.at(frame, self.known_places[forward] if forward >= 0 else None)
        if place not in self.place_numbers:
            self.known_places.append(place)
            self.place_numbers[place] = len(self.known_places) - 1
        is_borrowed = not frames.is_main_thread() and not frames.user_stack(frame)
        # An interpreter runs all of a graph's nodes from the same frames.
        return 2 * self.place_numbers[place] + (is_borrowed or place.in_captured_graph)

    def _describe(self, name: str, overload: str, given: Any, results: Any, _: int) -> int:
        with Unobserved():
            op = signature_named(name, overload)
            named = dict(zip(op.parameters, given, strict=True))
            args = tuple(value for key, value in named.items() if key not in op.by_keyword)
            kwargs = {key: value for key, value in named.items() if key in op.by_keyword}
            result = results[0] if len(results) == 1 else tuple(results)
            call = self.calls.of(
                Op((), op.func, name, args, kwargs, tensors(given), tensors(results), result)
            )
            if call not in self.call_numbers:
                self.known_calls.append(call)
                self.call_numbers[call] = len(self.known_calls) - 1
            return 2 * self.call_numbers[call] + reads_values(op.func, name)

    def _entry(self, row: Sequence[int]) -> Entry:
        kind, (stack, *compiled) = row[0], self.known_places[row[1]]
        if kind == Row.MEMORY_ROW:
            return Allocation(stack, row[2], bool(row[3]))
        if kind == Row.DIRECT_ROW:
            return Direct(stack, self._cuda_calls(row[2:]), bool(compiled[1]))
        call, backward, in_other_thread, grad_enabled, recipe, graph, count = row[2:9]
        inputs, cuda = row[9 : 9 + 3 * count], self._cuda_calls(row[9 + 3 * count :])
        origins = tuple(
            Origin(text(op), self.known_places[place].stack) if op else None
            for op, place in zip(inputs[::3], inputs[1::3], strict=True)
        )
        flags = map(bool, (backward, in_other_thread, grad_enabled, *compiled))
        ages = tuple(inputs[2::3])
        return entries.Op(self.known_calls[call], stack, *flags, origins, recipe, graph, cuda, ages)  # type: ignore[arg-type, call-arg]

    def _cuda_calls(self, fields: Sequence[int]) -> tuple[CudaCall, ...]:
        each = zip(*[iter(fields)] * _FIELDS, strict=True)
        return tuple(self._completed(CudaCall(*e[:5], text(e[5]), e[6])) for e in each)  # type: ignore[call-arg]

    def _completed(self, call: CudaCall) -> CudaCall:
        if call.kind == Kind.COLLECTIVE:
            return call._replace(detail=call.detail & 0xFFFFFFFF, local=call.detail >> 32)
        if call.kind == Kind.INNER and call.detail >= 0:
            return call._replace(inner=self.known_calls[call.detail])
        if call.kind != Kind.KERNEL or not call.detail:
            return call
        if call.detail < 0:
            call = call._replace(detail=0, triton=self.launches.known[-call.detail - 1])
        elif not call.function.startswith("cudaLaunch"):
            call = call._replace(code=cuda_sources.digest(call.name))
        if kernel_costs.is_declared(call.name):
            return call._replace(declared=kernel_costs.declared(call.name, call.arguments))
        return call


@cache
def native_trace() -> NativeTrace:
    """The first call starts it, for the rest of the process."""
    return NativeTrace()


def _split(rows: array[int]) -> Iterator[Sequence[int]]:
    """Each row comes after its length."""
    start = 0
    while start < len(rows):
        yield rows[start + 1 : (start := start + 1 + rows[start])]


def _set_precision(setter: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    result = setter(*arguments, **keywords)
    gpu().precision.value = hash(tuple(map(precision.allows_tf32, _WITH_PRECISION)))
    return result

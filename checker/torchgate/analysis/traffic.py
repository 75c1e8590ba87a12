"""The bytes that a step's ops read and write on an eager device, and how often each op runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from torchgate.analysis.base import Analysis, Measured, Sums
from torchgate.trace import op_names
from torchgate.trace.calls import Call, Tensor, tensors
from torchgate.trace.entries import CompiledCall, Direct, Op
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Segment
from torchgate.virtual.cuda.records import Kind

KERNEL = "generated_kernel"


def bytes_moved(call: Call) -> int:
    name, first = call.name, tensors(call.args[:1])
    if "c10d" in name:
        return 0
    # Foreach and fused ops return nothing.
    written = _total(call.outputs or call.written)
    # As a positional argument, `out` is a forward pass's result, which is read.
    out = call.named["out"] if "out" in list(call.named)[len(call.args) :] else None
    others = _total(call.inputs[len(first) :]) - _total(tensors([out]))
    if name in op_names.IGNORING_FIRST or name.endswith(op_names.LIKE):
        return others + written
    if name in op_names.PICKING:
        return others + 2 * written
    if name in op_names.CHANGING_PARTS:
        return 2 * others
    return _total(first) + others + written


def generated_kernels(segment: Segment) -> Iterator[tuple[list[tuple[Stack, int]], int]]:
    """For each of Inductor's kernels: its lines with even shares of its bytes, and its runs."""
    for entry, times in segment.counted:
        for moved, stacks in entry.kernels if isinstance(entry, CompiledCall) else ():
            yield [(stack, (moved + n) // len(stacks)) for n, stack in enumerate(stacks)], times


def _total(found: Iterable[Tensor]) -> int:
    return sum(each.extent for each in found)


def _traffic(segment: Segment, lines: LineCosts) -> Measured:
    sums, calls = Sums(segment, lines, ["bytes_moved"]), Counter[str]()
    for (call, stack, *_), times in segment.executed:
        if call.does_work and call.touches(segment.device):
            calls[call.short_name] += times
            sums.add(stack, "bytes_moved", times * bytes_moved(call))
    for shares, times in generated_kernels(segment):
        calls[KERNEL] += times
        for stack, moved in shares:
            sums.add(stack, "bytes_moved", times * moved)
    ops = {name: round(times / sums.steps, 2) for name, times in sorted(calls.items())}
    return Measured(cost=sums.per_step(), ops=dict(ops), ran=_names(segment))


def _names(segment: Segment) -> tuple[str, ...]:
    """A kernel has a name only if the driver launched it, as Triton's are."""
    if segment.device != "cuda":
        return ()
    ops = (op for op, _ in (*segment.executed, *segment.as_written()) if op.call.does_work)
    entries = [
        *segment.counted,
        *(e for _, graph, _ in segment.replays() for e in segment.captured[graph]),
    ]
    calls = (call for entry, _ in entries if isinstance(entry, Op | Direct) for call in entry.cuda)
    kernels = (each.function for each in calls if each.kind == Kind.KERNEL)
    return tuple(sorted({*(op.call.name for op in ops), *kernels}))


TRAFFIC = Analysis("traffic", {"bytes_moved": 1}, _traffic, ("ops", "inductor"))

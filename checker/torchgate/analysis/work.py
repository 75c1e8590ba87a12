"""A rough measure of a part of a trace, for budgets and for trends."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from torchgate.trace.entries import Op
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Segment, Trace
from torchgate.virtual.cuda.records import Kind


class Work(NamedTuple):
    # By line, on any device. The bytes are those of the operands and the results.
    ops: Counter[Stack]
    bytes: Counter[Stack]
    flops: int
    # The bytes that a virtual GPU or XLA has copied to the host.
    downloaded: int


def work_in(trace: Trace, positions: range) -> Work:
    segment, ops, sizes = Segment(trace, [positions]), Counter[Stack](), Counter[Stack]()
    flops = downloaded = 0
    for (call, stack, *_), times in segment.as_written(replayed=False):
        if not call.is_free:
            ops[stack] += times
            flops += times * (call.flops or 0)
        if not (call.is_free or call.is_view):
            sizes[stack] += times * sum(each.size for each in (*call.inputs, *call.outputs))
        if any(each.device == "xla" for each in call.inputs):
            downloaded += times * sum(each.size for each in call.outputs if each.device == "cpu")
    copies = ((e, n) for op, n in segment.counted if isinstance(op, Op) for e in op.cuda)
    downloaded += sum(n * e.size for e, n in copies if e.kind == Kind.DOWNLOAD)
    return Work(ops, sizes, flops, downloaded)

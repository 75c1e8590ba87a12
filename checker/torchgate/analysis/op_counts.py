"""The ops of a step, in and outside torch.compile, with what each line makes and widens."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial

from torchgate.analysis.base import Analysis, Lines, Measured, Naming
from torchgate.trace.entries import Op, Trace


def _count(uncompiled: str, trace: Trace, lines: Lines) -> Measured:
    totals = Counter({uncompiled: 0, "compiled_ops": 0})
    for op, times in trace.dispatched.items():
        call, stack = op.call, op.stack
        if call.is_free or not call.touches(trace.device):
            continue
        totals["compiled_ops" if op.compiled else uncompiled] += times
        lines.add_per_step(stack, "compiled_ops" if op.compiled else "ops", times)
        produced = 0 if call.is_view else sum(each.size for each in call.fresh)
        lines.add_per_step(stack, "result_bytes", times * produced)
        shape = f"{call.name} {(call.outputs or call.inputs)[0]} {op.maker}"
        lines.name(stack, call.name, Naming.BYTES, produced, shape)
        if call.widens:
            lines.add(stack, "upcasts", times)
            _relate_wide_operand(op, lines)
    return Measured(cost={name: total / len(trace.steps) for name, total in totals.items()})


def _relate_wide_operand(op: Op, lines: Lines) -> None:
    for stack in op.wide_from:
        if stack and stack[:1] != op.stack[:1]:
            note = f"the {op.call.outputs[0].dtype} operand comes from"
            lines.relate(op.stack, "wide", replace(lines.locations(stack, 1)[0], note=note))


def _counting(uncompiled: str) -> Analysis:
    return Analysis("op_counts", {uncompiled: 2, "compiled_ops": 2}, partial(_count, uncompiled))


OPS = _counting("dispatched_ops")
# On a lazy device an op is only added to a graph.
TRACED_OPS = _counting("traced_ops")

"""The ops of a step, in and outside torch.compile, with what each line makes and widens."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial

from torchgate.analysis.base import Analysis, Measured, Sums
from torchgate.trace import op_names
from torchgate.trace.entries import Op
from torchgate.trace.lines import LineCosts, Naming
from torchgate.trace.stacks import OPTIMIZER, details
from torchgate.trace.trace import Segment


def _count(uncompiled: str, segment: Segment, lines: LineCosts) -> Measured:
    totals = Counter({uncompiled: 0, "compiled_ops": 0})
    for op, times in segment.as_written(replayed=False):
        call, stack = op.call, op.stack
        if call.is_free or not call.touches(segment.device):
            continue
        totals["compiled_ops" if op.compiled else uncompiled] += times
        lines.add_per_step(stack, "compiled_ops" if op.compiled else "ops", times)
        produced = 0 if call.is_view else sum(each.size for each in call.fresh)
        lines.add_per_step(stack, "result_bytes", times * produced)
        maker = next((each.op for each in op.origins[:1] if each), None)
        shape = f"{call.name} {(call.outputs or call.inputs)[0]} {maker}"
        lines.name(stack, call.name, Naming.BYTES, produced, shape)
        if call.widens:
            lines.add(stack, "upcasts", times)
            _relate_wide_operand(op, segment, lines)
    return Measured(cost={name: total / len(segment.steps) for name, total in totals.items()})


def _relate_wide_operand(op: Op, segment: Segment, lines: LineCosts) -> None:
    result = op.call.outputs[0]
    for operand, origin in zip(op.call.inputs, op.origins, strict=False):
        is_wide = operand.is_float and operand.shape and operand.itemsize == result.itemsize
        if is_wide and origin and origin.stack and origin.stack[:1] != op.stack[:1]:
            note = f"the {result.dtype} operand comes from"
            lines.relate(
                op.stack, "wide", replace(segment.trace.locate(origin.stack[0]), note=note)
            )


def _optimizer(segment: Segment, lines: LineCosts) -> Measured:
    """The ops of an optimizer's update, beside the number of tensors that it updates."""
    sums = Sums(segment, lines, OPTIMIZER_OPS.figures)
    for op, times in segment.as_written(replayed=False):
        # A closure runs the model inside the optimizer's step.
        is_model = op.backward or op.grad_enabled or op.compiled
        is_update = details(op.stack)[1] == OPTIMIZER and not is_model
        if is_update and op.call.does_work and op.call.name != op_names.SCALAR_READ:
            sums.add(op.stack, "optimizer_ops", times)
    for tally, times in segment.tallies("optimizer_tensors"):
        sums.totals[tally.figure] += times * tally.amount
    return Measured(cost=sums.per_step())


def _constants(segment: Segment, lines: LineCosts) -> Measured:
    """The ops that compute what they computed in the step before, from no input of the step."""
    trace, previous = segment.trace, set[int]()
    earlier = [trace.count(step) for step in trace.steps if step.stop <= segment.steps[0].start]
    for number, counted in enumerate([*earlier[-1:], *segment.by_step], -len(earlier[-1:])):
        own = [(trace.entries[each], times) for each, times in counted.items()]
        constant = [(op, times) for op, times in own if isinstance(op, Op) and op.recipe]
        for op, times in constant if number >= 0 else ():
            name = op.call.name
            if op.recipe in previous and not (
                op_names.BUFFERS.search(name) or name == op_names.DETACH
            ):
                lines.add_per_step(op.stack, "constant_ops", times)
        previous = {op.recipe for op, _ in constant}
    return Measured()


def _counting(uncompiled: str, of_compiled: int) -> Analysis:
    figures, needs = {uncompiled: 2, "compiled_ops": of_compiled}, ("ops", "inductor", "op_counts")
    return Analysis("op_counts", figures, partial(_count, uncompiled), needs)


OPS = _counting("dispatched_ops", 3)
# On a lazy device an op is only added to a graph.
TRACED_OPS = _counting("traced_ops", 2)
OPTIMIZER_OPS = Analysis(
    "optimizer", {"optimizer_ops": 2, "optimizer_tensors": 1}, _optimizer, ("ops", "optimizer")
)
CONSTANTS = Analysis("constants", {}, _constants)

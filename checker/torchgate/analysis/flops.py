"""FLOPs of the ops: matmuls, convolutions and the attention kernels made of them."""

from __future__ import annotations

from torchgate.analysis.base import Analysis, Lines, Measured, Naming, Sums
from torchgate.model.snapshot import Note
from torchgate.trace import op_names
from torchgate.trace.entries import Trace
from torchgate.trace.stacks import Stack

MAX_NOTES = 5


def _flops(trace: Trace, lines: Lines) -> Measured:
    if trace.formula_error:
        raise trace.formula_error
    sums = Sums(trace, lines, ["flops"])
    uncounted: dict[str, Stack] = {}
    for (call, stack, *_), times in trace.executed.items():
        if not call.touches(trace.device):
            continue
        if call.flops:
            # By the type that is multiplied. What the product is added to may have another.
            dtype = call.inputs[op_names.MATMULS.get(call.name, 0)].dtype
            sums.totals["flops"] += times * call.flops
            sums.add(stack, f"flops.{dtype}", times * call.flops)
            lines.name(stack, call.name, Naming.FLOPS, call.flops)
        elif call.flops is None and op_names.may_be_heavy(call.name):
            uncounted.setdefault(call.name, stack)
    notes = (
        Note("not-counted", f"the FLOPs of {name} are not counted", "", lines.locations(stack, 1))
        for name, stack in uncounted.items()
    )
    return Measured(cost=sums.per_step(), notes=tuple(notes)[:MAX_NOTES])


def _traced(trace: Trace, lines: Lines) -> Measured:
    """On a lazy device the graphs give the FLOPs. What they have beyond these was done twice."""
    return Measured(cost={"traced_flops": _flops(trace, lines).cost["flops"]})


FLOPS = Analysis("flops", {"flops": 4}, _flops)
TRACED_FLOPS = Analysis("flops", {"traced_flops": 3}, _traced)

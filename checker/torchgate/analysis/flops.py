"""FLOPs of the ops: matmuls, convolutions and the attention kernels made of them."""

from __future__ import annotations

from torchgate.analysis.base import Analysis, Measured, Sums, Unavailable
from torchgate.model.snapshot import Note
from torchgate.trace import op_names
from torchgate.trace.lines import LineCosts, Naming
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Segment

MAX_NOTES = 5


def require_formulas(segment: Segment) -> None:
    if segment.trace.formula_error:
        raise Unavailable(segment.trace.formula_error)


def _flops(segment: Segment, lines: LineCosts) -> Measured:
    require_formulas(segment)
    sums = Sums(segment, lines, ["flops"])
    uncounted: dict[str, Stack] = {}
    for (call, stack, *_), times in segment.as_written():
        if not call.touches(segment.device):
            continue
        if call.flops:
            # By the type that is multiplied. What the product is added to may have another.
            dtype = call.inputs[op_names.MATMULS.get(call.name, 0)].dtype
            sums.totals["flops"] += times * call.flops
            sums.add(stack, f"flops.{dtype}", times * call.flops)
            lines.name(stack, call.name, Naming.FLOPS, call.flops)
        elif call.flops is None and op_names.may_be_heavy(call.name):
            uncounted.setdefault(call.name, stack)
    locations = segment.trace.locations
    notes = (
        Note("not-counted", f"the FLOPs of {name} are not counted", "", locations(stack, 1))
        for name, stack in uncounted.items()
    )
    return Measured(cost=sums.per_step(), notes=tuple(notes)[:MAX_NOTES])


def _traced(segment: Segment, lines: LineCosts) -> Measured:
    """On a lazy device the graphs give the FLOPs. What they have beyond these was done twice."""
    return Measured(cost={"traced_flops": _flops(segment, lines).cost["flops"]})


FLOPS = Analysis("flops", {"flops": 4}, _flops, ("ops", "inductor"))
TRACED_FLOPS = Analysis("flops", {"traced_flops": 3}, _traced)

"""Attention that runs as one fused kernel, and attention that is spelled out."""

from __future__ import annotations

from torchgate.analysis.base import Analysis, Measured, Sums
from torchgate.trace import op_names
from torchgate.trace.entries import Origin
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Segment


def _fused(segment: Segment, _: LineCosts) -> Measured:
    fused = (n for op, n in segment.executed if op_names.FUSED_ATTENTION.search(op.call.name))
    return Measured(cost={"fused_attention": sum(fused) / len(segment.steps)})


def _non_flash(segment: Segment, lines: LineCosts) -> Measured:
    """Fused calls that a GPU's fastest kernels do not run, as when a mask is given as a tensor."""
    sums = Sums(segment, lines, ["non_flash_attention"])
    for (call, stack, *_), times in segment.executed:
        has_mask = call.name == op_names.CUDNN_ATTENTION and call.args[3] is not None
        if has_mask or call.name == op_names.EFFICIENT_ATTENTION:
            sums.add(stack, "non_flash_attention", times)
    return Measured(cost=sums.per_step())


def _unfused(segment: Segment, lines: LineCosts) -> Measured:
    """A batched product whose result goes through a softmax and into another such product."""
    sums = Sums(segment, lines, ["unfused_attention"])
    # By a tensor's origin and size: None for scores, and for weights the line of their softmax.
    stages: dict[tuple[Origin | None, int], Stack | None] = {}
    # The lines that call scaled_dot_product_attention, and whether they drop weights.
    drops: dict[Stack, bool] = {}
    for op, times in segment.as_written(replayed=False):
        call, stack = op.call, op.stack
        if not (call.does_work and call.outputs):
            continue
        made = Origin(call.name, stack), call.outputs[0].elements
        given = zip(op.origins, (each.elements for each in call.inputs), strict=False)
        known = [each for each in given if each in stages]
        if call.name in op_names.BATCHED_PRODUCTS:
            softmax = next((line for e in known if (line := stages[e]) is not None), None)
            if softmax is None:
                stages[made] = None
            elif not op.backward:
                sums.add(softmax, "unfused_attention", times)
                # cpu has no fused kernel with dropout, but accelerators do.
                if drops.get(softmax) and segment.device == "cpu":
                    lines.add_per_step(softmax, "unfused_on_cpu_only", times)
            continue
        if call.name == op_names.SAFE_SOFTMAX:
            drops[stack] = False
        elif call.name in op_names.DROPOUTS and stack in drops:
            drops[stack] = True
        for each in known:
            if each[1] == made[1]:
                stages[made] = stack if call.name in op_names.SOFTMAXES else stages[each]
    return Measured(cost=sums.per_step())


FUSED_ATTENTION = Analysis("fused_attention", {"fused_attention": 1}, _fused)
NON_FLASH_ATTENTION = Analysis("non_flash_attention", {"non_flash_attention": 1}, _non_flash)
UNFUSED_ATTENTION = Analysis("unfused_attention", {"unfused_attention": 2}, _unfused)

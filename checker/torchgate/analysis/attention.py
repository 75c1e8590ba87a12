"""Attention that runs as one fused kernel."""

from __future__ import annotations

from torchgate.analysis.base import Analysis, Lines, Measured, Sums
from torchgate.trace import op_names
from torchgate.trace.entries import Trace


def _fused(trace: Trace, _: Lines) -> Measured:
    fused = (n for op, n in trace.executed.items() if op_names.FUSED_ATTENTION.search(op.call.name))
    return Measured(cost={"fused_attention": sum(fused) / len(trace.steps)})


def _non_flash(trace: Trace, lines: Lines) -> Measured:
    """Fused calls that a GPU's fastest kernels do not run, as when a mask is given as a tensor."""
    sums = Sums(trace, lines, ["non_flash_attention"])
    for (call, stack, *_), times in trace.executed.items():
        has_mask = call.name == op_names.CUDNN_ATTENTION and call.args[3] is not None
        if has_mask or call.name == op_names.EFFICIENT_ATTENTION:
            sums.add(stack, "non_flash_attention", times)
    return Measured(cost=sums.per_step())


FUSED_ATTENTION = Analysis("fused_attention", {"fused_attention": 1}, _fused)
NON_FLASH_ATTENTION = Analysis("non_flash_attention", {"non_flash_attention": 1}, _non_flash)

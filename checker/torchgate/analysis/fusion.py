"""What Inductor made of a step: its kernels, and the ops that it left to others."""

from __future__ import annotations

from torchgate.analysis.base import Analysis, Measured, Sums
from torchgate.analysis.traffic import bytes_moved, generated_kernels
from torchgate.trace import op_names
from torchgate.trace.lines import LineCosts
from torchgate.trace.trace import Segment

_FIGURES = ("compiled_kernels", "external_calls", "fallback_calls", "compiled_bytes", "unfused_ops")


def _fusion(segment: Segment, lines: LineCosts) -> Measured:
    sums = Sums(segment, lines, _FIGURES)
    for op, times in segment.executed:
        if op.call.does_work and op.in_generated_code:
            is_external = op_names.LIBRARY_CALLS.search(op.call.name)
            sums.add(op.stack, "external_calls" if is_external else "fallback_calls", times)
            sums.add(op.stack, "compiled_bytes", times * bytes_moved(op.call))
        elif op.call.does_work and op.in_captured_graph:
            sums.add(op.stack, "unfused_ops", times)
    for shares, times in generated_kernels(segment):
        sums.add(shares[-1][0], "compiled_kernels", times)
        for stack, moved in shares:
            sums.add(stack, "compiled_bytes", times * moved)
    return Measured(cost=sums.per_step())


FUSION = Analysis("inductor", dict.fromkeys(_FIGURES, 1), _fusion, ("ops", "inductor"))

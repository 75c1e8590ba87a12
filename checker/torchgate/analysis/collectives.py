"""The collectives of torch.distributed: DDP's reducer, FSDP, DTensor and direct calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from torchgate.analysis.base import Analysis, Measured
from torchgate.trace import op_names
from torchgate.trace.calls import tensors
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Segment

# A word in an op's name without its underscores, and its kind in XLA's spelling.
_KINDS = {
    "allreduce": "all-reduce",
    "allgather": "all-gather",
    "reducescatter": "reduce-scatter",
    "alltoall": "all-to-all",
    **{each: each for each in ("broadcast", "reduce", "gather", "scatter", "send", "recv")},
    "barrier": "barrier",
}


def kind_of(op: str) -> str:
    name = (
        op.partition("::")[2].replace("_", "")
        if op.startswith(op_names.COLLECTIVE_NAMESPACES)
        else ""
    )
    return next((kind for word, kind in _KINDS.items() if word in name), "")


def add(
    totals: Counter[str],
    lines: LineCosts,
    stack: Stack,
    kind: str,
    sizes: Iterable[int],
    times: int,
) -> None:
    """`sizes` are its operands'. The bytes are those of the whole array, which is the largest."""
    moved = max(sizes) * (kind != "barrier")
    for figure, amount in (("collectives", times), ("collective_bytes", times * moved)):
        totals.update({figure: amount, f"{figure}.{kind}": amount})
        lines.add_per_step(stack, figure, amount)


def _collectives(segment: Segment, lines: LineCosts) -> Measured:
    totals = Counter(dict.fromkeys(COLLECTIVES.figures, 0))
    for (call, stack, *_), times in segment.executed:
        if kind := kind_of(call.name):
            # An op of the older kind returns its own operands.
            results = [] if call.name.startswith(op_names.C10D) else [call.outputs]
            operands = (*call.args, *call.named.values(), *results)
            sizes = (sum(each.size for each in tensors([operand])) for operand in operands)
            add(totals, lines, stack, kind, sizes, times)
    return Measured(cost={name: total / len(segment.steps) for name, total in totals.items()})


COLLECTIVES = Analysis("collectives", {"collectives": 1, "collective_bytes": 1}, _collectives)

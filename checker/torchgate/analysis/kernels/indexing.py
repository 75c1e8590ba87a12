"""Ops that add at indices, which may repeat, and losses that pick one element of each row."""

from __future__ import annotations

import math
from collections.abc import Iterator

from torchgate.analysis.kernels.launched import Family, Launched
from torchgate.estimate.gpu.hardware import MEMORY_LATENCY
from torchgate.estimate.gpu.kernels import (
    Counted,
    Kernel,
    Sweep,
    Traffic,
)
from torchgate.trace.calls import Call

_SECTOR = 32
# An op with more launches has sorted its indices, as it does to be deterministic.
_MOST_UNSORTED = 4
# Sorting one index, by its four lower bytes.
_SORT_BYTES = 4 * 2 * 16


def _updates(call: Call) -> tuple[int, int, int]:
    """How many elements are added, by how many indices, and to how many elements."""
    target = call.inputs[0]
    if listed := call.argument("indices"):
        axes = [n for n, each in enumerate(listed) if each]
        indices = max(listed[n].elements for n in axes)
        rest = math.prod(size for n, size in enumerate(target.shape) if n not in axes)
        return indices * rest, indices, target.elements
    index, source = call.argument("index"), call.argument("source", "src")
    return (index if "scatter" in call.name else source).elements, index.elements, target.elements


def _accumulate(op: Launched) -> Iterator[Kernel]:
    """The indices are not known, so they are taken to repeat as little as they can."""
    call = op.call
    if "put" in call.name and not call.argument("accumulate") and op.launches <= _MOST_UNSORTED:
        return
    updates, indices, room = _updates(call)
    repeats = updates / max(room, 1)
    yield Sweep(call.short_name, "indexing", updates, op.traffic)
    if op.launches > _MOST_UNSORTED:
        # One warp then adds all that have the same index, one after another.
        moved = Traffic(indices * _SORT_BYTES)
        yield Counted("sorted_indexing", moved, waits=repeats, launches=op.launches - 1)
    elif repeats > 1:
        yield Counted("atomics", Traffic(0), collisions=repeats, launches=0)


def _nll_loss(op: Launched) -> Iterator[Kernel]:
    """To reduce, one block takes all rows. The backward pass also zeroes the whole gradient."""
    call, rows = op.call, op.call.argument("target").elements
    zeroed = call.outputs[0].size * call.name.endswith("backward")
    fewest = min(op.grids, key=lambda each: each.threads)
    seconds = rows / fewest.threads * MEMORY_LATENCY
    moved = Traffic(zeroed + 2 * rows * _SECTOR)
    yield Counted(call.short_name, moved, seconds=seconds, launches=op.launches, kind="indexing")


FAMILY: Family = {
    r"aten::(index_(add|reduce)|scatter_(add|reduce)|_?index_put(_impl)?)_?": _accumulate,
    r"aten::nll_loss(2d)?_(forward|backward)": _nll_loss,
}

"""Sorts and selections, as torch's CUDA kernels do them."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.analysis.kernels.launched import Family, Launched
from torchgate.estimate.gpu.kernels import (
    Counted,
    Kernel,
    Traffic,
)
from torchgate.trace.calls import Tensor

# torch sorts a row of up to so many elements inside one block.
_IN_ONE_BLOCK = 4096
# Instructions to rank and move one element by one digit.
_DIGIT = 40
_INDEX_BYTES = 8


def _rows(op: Launched) -> tuple[Tensor, int]:
    """What is sorted, and the length of a row."""
    source, axis = op.call.inputs[0], op.call.argument("dim")
    if axis is None and "median" in op.call.name:
        return source, source.elements
    return source, source.shape[-1 if axis is None else axis] if source.shape else 1


def _sort(op: Launched) -> Iterator[Kernel]:
    """A radix sort. In memory it moves keys and indices once for each byte of a key."""
    source, length = _rows(op)
    if length <= _IN_ONE_BLOCK:
        digits, traffic = 2 * source.itemsize, op.traffic
    else:
        # Several long rows are sorted together, and then again by their row.
        digits = source.itemsize + 2 * (source.elements > length)
        pairs = source.elements * (source.itemsize + _INDEX_BYTES)
        traffic = Traffic(op.traffic.moved + 2 * digits * pairs, op.traffic.cold)
    instructions = source.elements * digits * _DIGIT
    yield Counted("sort", traffic, instructions=instructions, launches=op.launches)


def _select(op: Launched) -> Iterator[Kernel]:
    """A block reads its row for every two bits of a key. Several blocks take a byte at a time."""
    source, length = _rows(op)
    largest = max(op.grids, key=lambda each: each.blocks)
    passes = source.itemsize * (1 if largest.blocks > source.elements // max(length, 1) else 4) + 2
    yield Counted(
        op.call.short_name,
        op.traffic,
        instructions=passes * source.elements * _DIGIT / 4,
        cached=passes * source.size,
        waits=passes * source.elements / largest.threads / 4,
        blocks=largest.blocks,
        threads=largest.threads // largest.blocks,
        launches=op.launches,
        read_again=(passes - 1) * source.size,
        held=source.size / largest.blocks,
    )


FAMILY: Family = {
    r"aten::(arg)?sort|aten::(_unique2?|unique_dim)": _sort,
    r"aten::(topk|kthvalue|(nan)?median)": _select,
}

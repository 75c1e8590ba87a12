"""A tensor's values as far as they are known, and plausible ones where they are not."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.virtual.cuda.records import MAX_FLOATS, MAX_WHOLE_NUMBERS
from torchgate.worker.torch_api import factories

SAMPLE_SIZE = 256


@dataclass(slots=True, eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: Any
    # A tensor on the host, which nothing may change.
    data: Any = None
    # Whether a GPU would have computed the same, but for rounding and random numbers.
    real: bool = False
    # Without `data`: some typical elements, where more is known than the type.
    sample: Any = None

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        return is_whole(self.dtype)

    @property
    def is_small(self) -> bool:
        return self.count <= most_elements(self.dtype)

    def typical(self) -> Any:
        if self.data is not None and self.count:
            spaced = factories.arange(SAMPLE_SIZE) * (self.count - 1) // (SAMPLE_SIZE - 1)
            return self.data.reshape(-1)[spaced]
        return _plausible(self.dtype) if self.sample is None else self.sample

    def in_full(self) -> Any:
        if self.data is not None:
            return self.data
        repeated = self.typical().repeat(-(-self.count // SAMPLE_SIZE))
        return repeated[: self.count].view(self.shape)


def known(data: Any, real: bool) -> Value:
    return Value(tuple(data.shape), data.dtype, data, real)


def is_whole(dtype: Any) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def most_elements(dtype: Any) -> int:
    return MAX_WHOLE_NUMBERS if is_whole(dtype) else MAX_FLOATS


@cache
def _plausible(dtype: Any) -> Any:
    """Floats lie evenly between 0 and 1, a mask keeps all, and 0 is an index into anything."""
    if is_whole(dtype):
        return factories.full((SAMPLE_SIZE,), dtype == torch.bool, dtype=dtype)
    # 159 / 256 is close to the golden ratio, so that any few neighbours are spread out too.
    positions = factories.arange(1, SAMPLE_SIZE + 1, dtype=torch.float32) * 159 % SAMPLE_SIZE
    return ((positions + 0.5) / (SAMPLE_SIZE + 1)).to(dtype)


def chosen(scores: Value, indices: Value, dimension: int | None) -> Value:
    """What `topk` and its like pick among made-up scores: each candidate in turn.

    They start in the middle, since a vocabulary has its end-of-text token at one end.
    """
    if not (indices.is_small and scores.count and indices.count):
        return indices
    along = dimension % len(scores.shape) if dimension is not None and scores.shape else None
    candidates = scores.count if along is None else scores.shape[along]
    picks = (factories.arange(indices.count) + candidates // 2) % candidates
    if along is None or len(indices.shape) < len(scores.shape):
        return known(picks.view(indices.shape), False)
    rows = (*indices.shape[:along], *indices.shape[along + 1 :], indices.shape[along])
    return known(picks.view(rows).movedim(-1, along), False)


def from_samples(op: str, inputs: Sequence[Value], output: Value) -> Value:
    """Whole numbers out of an op that is too large to compute, and is not elementwise."""
    if not inputs or not output.is_whole:
        return output
    first = inputs[0]
    if op in op_names.NONZERO:
        share = first.typical().count_nonzero().item() / SAMPLE_SIZE
        return Value((round(share * first.count), *output.shape[1:]), output.dtype)
    if op in op_names.COUNTING:
        each = first.typical().double().mean() * first.count / max(output.count, 1)
        return Value(output.shape, output.dtype, sample=each.to(output.dtype).repeat(SAMPLE_SIZE))
    if reduce := op_names.EXTREMES.get(op):
        each = getattr(first.typical(), reduce)()
        return Value(output.shape, output.dtype, sample=each.to(output.dtype).repeat(SAMPLE_SIZE))
    if first.dtype == output.dtype:
        return Value(output.shape, output.dtype, sample=first.typical())
    return output

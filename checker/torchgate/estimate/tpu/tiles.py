"""A TPU stores arrays in tiles of 8 × 128 elements, as its performance guide describes."""

from __future__ import annotations

import itertools
from functools import lru_cache

from torchgate.model.hlo import Array, Instruction

LANES = 128
SUBLANES = 8
REGISTER = SUBLANES * LANES


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


@lru_cache(maxsize=8192)
def padded_elements(dims: tuple[int, ...]) -> int:
    """The compiler chooses which two axes are tiled, so take those that waste the least."""
    elements = Array("", dims).elements
    lengths = [length for length in dims if length != 1]
    if len(lengths) < 2 or not elements:
        return round_up(elements, LANES)
    return min(
        elements // (rows * columns) * _rows(rows) * round_up(columns, LANES)
        for rows, columns in itertools.permutations(lengths, 2)
    )


def _rows(count: int) -> int:
    """Tiles of two and of four rows exist too."""
    return round_up(count, SUBLANES if count > 4 else 2)


@lru_cache(maxsize=8192)
def padded_size(array: Array) -> int:
    return padded_elements(array.dims) * array.bits // 8


def result_size(instruction: Instruction) -> int:
    return sum(map(padded_size, instruction.arrays))


def registers(array: Array) -> int:
    return -(-padded_elements(array.dims) // REGISTER)

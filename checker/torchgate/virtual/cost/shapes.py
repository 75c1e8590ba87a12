"""Arrays as the TPU stores them: in tiles, and in one of its memories."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from torchgate.virtual.cost.wire import Message

# A vector register holds 8 × 128 values.
REGISTER = 1024

_TUPLE = 13
# XLA's PrimitiveType, to its name and bits.
_TYPES = {
    1: ("pred", 8), 2: ("s8", 8), 3: ("s16", 16), 4: ("s32", 32), 5: ("s64", 64),
    6: ("u8", 8), 7: ("u16", 16), 8: ("u32", 32), 9: ("u64", 64),
    10: ("f16", 16), 11: ("f32", 32), 12: ("f64", 64), 14: ("opaque", 0), 15: ("c64", 64),
    16: ("bf16", 16), 17: ("token", 0), 18: ("c128", 128), 19: ("f8e5m2", 8),
    20: ("f8e4m3fn", 8), 21: ("s4", 4), 22: ("u4", 4), 23: ("f8e4m3b11fnuz", 8),
    24: ("f8e5m2fnuz", 8), 25: ("f8e4m3fnuz", 8), 26: ("s2", 2), 27: ("u2", 2),
    28: ("f8e4m3", 8), 29: ("f8e3m4", 8), 32: ("f4e2m1fn", 4), 33: ("f8e8m0fnu", 8),
}  # fmt: skip
_HBM, _HOST = 0, 5


@dataclass(frozen=True)
class Array:
    dtype: str
    dims: tuple[int, ...]
    size: int
    padded_size: int
    registers: int
    space: int

    @property
    def elements(self) -> int:
        return math.prod(self.dims)

    @property
    def in_hbm(self) -> bool:
        return self.space == _HBM

    @property
    def on_host(self) -> bool:
        return self.space == _HOST

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.dims))}]"


@dataclass(frozen=True)
class Shape:
    """An array, or a tuple of `parts`. `arrays` lists either, flattened."""

    arrays: tuple[Array, ...]
    parts: tuple[Shape, ...] = ()

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays)

    @property
    def padded_size(self) -> int:
        return sum(array.padded_size for array in self.arrays)

    @property
    def registers(self) -> int:
        return sum(array.registers for array in self.arrays)

    def span(self, *index: int) -> range:
        """Where the part at a tuple index lies among `arrays`."""
        shape, start = self, 0
        for position in index:
            start += sum(len(part.arrays) for part in shape.parts[:position])
            shape = shape.parts[position]
        return range(start, start + len(shape.arrays))


@lru_cache(maxsize=4096)
def read_shape(data: bytes) -> Shape:
    """Read a ShapeProto. A program repeats a few hundred of them, hence the cache."""
    shape = Message(data)
    if shape.number(2) == _TUPLE:
        parts = tuple(map(read_shape, shape.blobs(4)))
        return Shape(tuple(array for part in parts for array in part.arrays), parts)
    dtype, bits = _TYPES.get(shape.number(2), (f"type{shape.number(2)}", 8))
    dims, layout = shape.numbers(3), shape.message(5)
    stored = [dims[axis] for axis in reversed(layout.numbers(1))] or dims
    tiles = layout.messages(6)
    padded = _pad(stored, tiles[0].numbers(1) if tiles else [])
    array = Array(
        dtype,
        tuple(dims),
        size=math.prod(dims) * bits // 8,
        padded_size=padded * (layout.number(7) or bits) // 8,
        registers=math.ceil(padded / REGISTER),
        space=layout.number(8),
    )
    return Shape((array,))


def _pad(dims: list[int], tile: list[int]) -> int:
    """Count the elements once the last axes are rounded up to whole tiles."""
    dims = [1] * (len(tile) - len(dims)) + dims
    tile = [1] * (len(dims) - len(tile)) + tile
    return math.prod(round_up(dim, max(step, 1)) for dim, step in zip(dims, tile, strict=True))


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step

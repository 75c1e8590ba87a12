"""A binary file as its headers, with holes or made-up numbers between them."""

from __future__ import annotations

import base64
import json
import random
import struct
import zlib
from array import array
from dataclasses import dataclass, field
from typing import IO, Any

from torchgate.stubs import ranges

# By numpy's kind and size, the code of the array module. A boolean is a `u1`.
WHOLE = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
# For each type of float, by torch's name: the last bytes of a number between 0.007 and 0.04.
FLOATS = {
    "float16": b"?\x24",
    "bfloat16": b"?\x3c",
    "float32": b"???\x3c",
    "float64": b"??????\x90\x3f",
}
# Larger arrays of floats, and what follows so many bytes of whole numbers, are holes.
MAX_FLOAT_BYTES = 256 << 10
MAX_WHOLE_BYTES = 64 << 20
_SAMPLE_BYTES = 1 << 20
_BLOCK = 1 << 16
_PLACE = struct.Struct("<QQ")


@dataclass
class Layout:
    size: int
    # By offset, the bytes that are kept.
    headers: dict[int, bytes] = field(default_factory=dict)
    # Each array's offset, bytes and type, and the least and the most of its whole numbers.
    arrays: list[tuple[int, int, str, int, int]] = field(default_factory=list)

    def add_array(self, file: IO[bytes] | None, offset: int, size: int, dtype: str) -> None:
        """Without a `file` to take their range from, whole numbers are zeros."""
        if dtype in FLOATS and 0 < size <= MAX_FLOAT_BYTES:
            self.arrays.append((offset, size, dtype, 0, 0))
        elif dtype in WHOLE and size and file:
            file.seek(offset)
            numbers = array(WHOLE[dtype], file.read(min(size, _SAMPLE_BYTES)))
            bounds = ranges.whole(max(min(numbers), 0), max(*numbers, 0))
            self.arrays.append((offset, size, dtype, *bounds))

    def include(self, other: Layout, offset: int) -> None:
        self.headers |= {offset + start: data for start, data in other.headers.items()}
        self.arrays += [(offset + start, *rest) for start, *rest in other.arrays]  # type: ignore[misc]

    def encode(self) -> dict[str, Any]:
        headers = (_PLACE.pack(offset, len(data)) + data for offset, data in self.headers.items())
        packed = json.dumps(self.arrays).encode() + b"\n" + b"".join(headers)
        return {"size": self.size, "layout": base64.b64encode(zlib.compress(packed, 9)).decode()}

    @staticmethod
    def decode(stored: dict[str, Any]) -> Layout:
        arrays, _, rest = zlib.decompress(base64.b64decode(stored["layout"])).partition(b"\n")
        layout, position = Layout(stored["size"], {}, json.loads(arrays)), 0
        while position < len(rest):
            offset, length = _PLACE.unpack_from(rest, position)
            position += _PLACE.size + length
            layout.headers[offset] = rest[position - length : position]
        return layout

    def write(self, file: IO[bytes]) -> None:
        file.truncate(self.size)
        for offset, size, dtype, least, most in self.arrays:
            block = _made_up(random.Random(offset), size, dtype, least, most)
            size = min(size, MAX_WHOLE_BYTES)
            file.seek(offset)
            file.write((block * -(-size // len(block)))[:size])
        for offset, data in self.headers.items():
            file.seek(offset)
            file.write(data)


def _made_up(generator: random.Random, size: int, dtype: str, least: int, most: int) -> bytes:
    if pattern := FLOATS.get(dtype):
        data = bytearray(generator.randbytes(size))
        for place, byte in enumerate(pattern):
            if byte != ord("?"):
                data[place :: len(pattern)] = bytes([byte]) * (size // len(pattern))
        return bytes(data)
    count = min(size // int(dtype[1]), _BLOCK)
    numbers = [generator.randint(least, most) for _ in range(count)]
    numbers[generator.randrange(count)] = most  # A program may count the classes by it.
    return array(WHOLE[dtype], numbers).tobytes()

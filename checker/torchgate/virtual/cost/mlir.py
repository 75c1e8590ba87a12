"""Reads the MLIR bytecode in which a Pallas kernel's body is stored.

Mosaic writes version 0 of the format. Only integers, arrays, dictionaries, affine maps and shaped
types are decoded. Any other attribute reads as None.
"""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field
from typing import Any

MAGIC = b"ML\xefR\x01"

_STRINGS, _DIALECTS, _ENTRIES, _OFFSETS, _IR = range(5)
_FLOAT_BITS = {3: 16, 4: 16, 5: 32, 6: 64}


@dataclass(frozen=True)
class Type:
    bits: int = 32
    # None for a scalar.
    dims: tuple[int, ...] | None = None
    vector: bool = False


@dataclass(eq=False)
class Value:
    type: Type = Type()


@dataclass(eq=False)
class Operation:
    name: str
    attributes: dict[str, Any] = field(default_factory=dict)
    results: list[Value] = field(default_factory=list)
    operands: list[Value] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)


@dataclass(eq=False)
class Region:
    arguments: list[Value] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)


def affine_axes(text: str) -> tuple[int, ...]:
    """The axes on which the result of an `affine_map<(d0, d1) -> (d1, 0)>` depends."""
    return tuple(int(axis) for axis in re.findall(r"\bd(\d+)", text.partition("->")[2]))


class _Cursor:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def number(self) -> int:
        """The first byte's trailing zeros say how many more bytes follow."""
        first = self.byte()
        if not first:
            return int.from_bytes(self.take(8), "little")
        size = (first & -first).bit_length()
        return (first | int.from_bytes(self.take(size - 1), "little") << 8) >> size

    def signed(self) -> int:
        value = self.number()
        return value >> 1 ^ -(value & 1)

    def flagged(self) -> tuple[int, int]:
        return divmod(self.number(), 2)

    def numbers(self) -> list[int]:
        return [self.number() for _ in range(self.number())]


def read_module(data: bytes) -> Operation:
    """Read bytecode that starts with `MAGIC`."""
    cursor = _Cursor(data, data.index(0, len(MAGIC)) + 1)
    sections = {}
    while cursor:
        aligned, number = divmod(cursor.byte(), 128)
        size = cursor.number()
        if aligned:
            alignment = cursor.number()
            cursor.take(-cursor.at % alignment)
        sections[number] = _Cursor(cursor.take(size))
    top = Region()
    _Reader(sections).block(top, [], [])
    return top.operations[0]


class _Reader:
    def __init__(self, sections: dict[int, _Cursor]) -> None:
        self.ir = sections[_IR]
        table = sections[_STRINGS]
        self.strings = [table.take(n)[:-1].decode(errors="replace") for n in table.numbers()[::-1]]
        table = sections[_DIALECTS]
        dialects = [self.strings[number] for number in table.numbers()]
        self.names: list[str] = []
        while table:
            dialect = dialects[table.number()]
            self.names += [f"{dialect}.{self.strings[number]}" for number in table.numbers()]
        table = sections[_OFFSETS]
        self.first_type, _ = table.number(), table.number()
        # Attributes, then types. Those that are not built in, or are stored as text, are blank.
        self.entries: list[bytes] = []
        self.maps: dict[int, tuple[int, ...]] = {}
        while table:
            builtin = dialects[table.number()] == "builtin"
            for size, encoded in (divmod(number, 2) for number in table.numbers()):
                entry = sections[_ENTRIES].take(size)
                if entry.startswith(b"affine_map<"):
                    self.maps[len(self.entries)] = affine_axes(entry.decode())
                self.entries.append(entry if builtin and encoded else b"")

    def type(self, index: int) -> Type:
        entry = _Cursor(self.entries[self.first_type + index])
        code = entry.number() if entry else None
        if code == 0:
            return Type(entry.number() >> 2)
        if code == 1:
            return Type(64)
        if code in (10, 11, 19):  # A memref, a memref with a memory space, a vector.
            if code == 11:
                entry.number()
            dims = tuple(entry.signed() for _ in range(entry.number()))
            return Type(self.type(entry.number()).bits, dims, vector=code == 19)
        # The floats that have no code of their own are those of 8 bits or fewer.
        return Type(8 if code is None else _FLOAT_BITS.get(code, 32))

    def attribute(self, index: int) -> Any:
        entry = _Cursor(self.entries[index])
        code = entry.number() if entry else None
        if code == 0:
            return [self.attribute(number) for number in entry.numbers()]
        if code == 1:
            pairs = [(entry.number(), entry.number()) for _ in range(entry.number())]
            return {self.attribute(key): self.attribute(value) for key, value in pairs}
        if code == 2:
            return self.strings[entry.number()]
        if code == 4:  # A symbol.
            return self.attribute(entry.number())
        if code == 8:
            bits = self.type(entry.number()).bits
            value = entry.byte() if bits <= 8 else entry.signed()
            return value - (1 << bits) if bits > 1 and value >> bits - 1 == 1 else value
        if code == 17:  # A dense array.
            bits, count = self.type(entry.number()).bits, entry.number()
            if bits == 64:
                return list(struct.unpack(f"<{count}q", entry.take(entry.number())))
        return self.maps.get(index)

    def block(self, region: Region, scope: list[Value], undefined: list[Value]) -> None:
        def define(type_index: int) -> Value:
            value = undefined.pop()
            value.type = self.type(type_index)
            return value

        ir = self.ir
        count, has_arguments = ir.flagged()
        for _ in range(ir.number() if has_arguments else 0):
            region.arguments.append(define(ir.number()))
            ir.number()  # The location.
        for _ in range(count):
            operation = Operation(self.names[ir.number()].removeprefix("stable_mosaic."))
            has = ir.byte()
            ir.number()  # The location.
            if has & 1:
                operation.attributes = self.attribute(ir.number())
            if has & 2:
                operation.results = [define(number) for number in ir.numbers()]
            if has & 4:
                operation.operands = [scope[number] for number in ir.numbers()]
            if has & 8:
                ir.numbers()  # The successors.
            if has & 16:
                regions, isolated = ir.flagged()
                operation.regions = [self.region([] if isolated else scope) for _ in range(regions)]
            region.operations.append(operation)

    def region(self, outer: list[Value]) -> Region:
        region = Region()
        if blocks := self.ir.number():
            own = [Value() for _ in range(self.ir.number())]
            scope, undefined = outer + own, own[::-1]
            for _ in range(blocks):
                self.block(region, scope, undefined)
        return region

"""Reads HLO text, as torch_xla and the XLA compiler dump it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+(ROOT )?%?([\w.-]+) = (\(.*?\)|\S+) ([a-z][\w-]*)\((.*)")
_ARRAY = re.compile(r"\b(pred|token|[a-z]+\d+\w*)\[([\d,<=]*)\]")
NAME = re.compile(r"%[\w.-]+")
_COMPUTATION = re.compile(r"(ENTRY )?(%[\w.-]+) .*\{\s*$")
_SHAPE_PART = re.compile(rf"[()]|{_ARRAY.pattern}")


class Array(NamedTuple):
    dtype: str
    dims: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.dims)

    @property
    def bits(self) -> int:
        width = re.search(r"\d+", self.dtype)
        return int(width[0]) if width else 8 * (self.dtype == "pred")

    @property
    def size(self) -> int:
        return math.ceil(self.elements * self.bits / 8)


@dataclass(eq=False, slots=True)
class Instruction:
    opcode: str
    # Those of a tuple are flattened, and `parts` says how many each of its elements has.
    arrays: tuple[Array, ...]
    parts: tuple[int, ...]
    operands: list[Instruction]
    # The text in the parentheses of a constant or a parameter, and the text after them.
    literal: str
    attributes: str
    calls: list[Computation]
    users: list[Instruction] = field(default_factory=list)

    @property
    def elements(self) -> int:
        return self.arrays[0].elements if self.arrays else 0

    def attribute(self, name: str) -> str:
        found = re.search(rf'\b{name}=(?:\{{([^{{}}]*)|"([^"]*)|([^\s,}}]+))', self.attributes)
        return found[1] or found[2] or found[3] or "" if found else ""

    def numbers(self, name: str) -> list[int]:
        return numbers_in(self.attribute(name))


@dataclass(eq=False)
class Computation:
    """Each instruction comes after its operands."""

    instructions: list[Instruction]
    root: Instruction


@dataclass(frozen=True)
class Module:
    header: str
    entry: Computation
    computations: tuple[Computation, ...]


def numbers_in(text: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", text)]


def arrays_in(text: str) -> list[Array]:
    return [Array(dtype, tuple(numbers_in(dims))) for dtype, dims in _ARRAY.findall(text)]


def read(lines: Iterable[str]) -> Module:
    """torch_xla gives each operand's shape before its name, and the compiler does not."""
    header, name, entry = "", "", ""
    computations: dict[str, Computation] = {}
    values: dict[str, Instruction] = {}
    for line in lines:
        if match := _INSTRUCTION.match(line):
            is_root, own, shape, opcode, rest = match.groups()
            inside, attributes = _split_at_end_of_operands(rest)
            operands = [values[each] for each in NAME.findall(inside)]
            called = NAME.findall(attributes) if "%" in attributes else ()
            values[f"%{own}"] = instruction = Instruction(
                opcode,
                *_shape(shape),
                operands,
                "" if operands else inside,
                attributes,
                [computations[each] for each in called if each in computations],
            )
            for operand in dict.fromkeys(operands):
                operand.users.append(instruction)
            if is_root:
                computations[name] = Computation(list(values.values()), instruction)
        elif match := _COMPUTATION.match(line):
            name, values = match[2], {}
            entry = name if match[1] else entry
        elif line.startswith("HloModule"):
            header = line
    return Module(header, computations[entry], tuple(computations.values()))


def _split_at_end_of_operands(text: str) -> tuple[str, str]:
    """A tuple's shape and a complex constant have parentheses of their own."""
    end = text.index(")")
    while text.count("(", 0, end) > text.count(")", 0, end):
        end = text.index(")", end + 1)
    return text[:end], text[end + 1 :]


@lru_cache(maxsize=4096)
def _shape(text: str) -> tuple[tuple[Array, ...], tuple[int, ...]]:
    parts, depth = [], 0
    for token in _SHAPE_PART.finditer(text):
        if depth == 1 and token[0] != ")":
            parts.append(0)
        if token[1] and depth:
            parts[-1] += 1
        depth += {"(": 1, ")": -1}.get(token[0], 0)
    return tuple(arrays_in(text)), tuple(parts)

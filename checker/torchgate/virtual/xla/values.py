"""Chooses what a program's results read as, so that an ordinary loop goes on.

A float is a half. A whole number or a flag follows from the program's constants, as if all the
elements of an array were equal and each whole number that is not known were 1.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from torchgate.model.hlo import Array, Computation, Instruction

_HALF = {
    "f64": 0x3FE0 << 48,
    "f32": 0x3F00 << 16,
    "c64": 0x3F00 << 16,
    "c128": 0x3FE0 << 48,
    "bf16": 0x3F00,
    "f16": 0x3800,
    "f8e5m2": 0x38,
    "f8e4m3fn": 0x30,
}
_SAME = {
    *("broadcast", "reshape", "transpose", "slice", "dynamic-slice", "gather", "copy", "reverse"),
    *("convert", "all-gather", "all-reduce", "abs"),
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "minimum": min,
    "maximum": max,
    **{each.upper(): getattr(operator, each) for each in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_FLAGS = {"true": 1, "false": 0}

# None stands for a float or a flag about which nothing is known.
Value = float | None


def bits_of_results(computation: Computation) -> list[int]:
    root = computation.root
    results = root.operands if root.opcode == "tuple" else [root]
    values: dict[Instruction, Value] = {}
    for each in computation.instructions:
        values[each] = _value(each, [values[operand] for operand in each.operands])
    return [_bits(array, values[each]) for each in results for array in each.arrays]


def _bits(array: Array, value: Value) -> int:
    """An unknown flag is false, as a test for stopping is. An unknown mask keeps every element."""
    if array.dtype == "pred":
        return int(array.elements > 1 if value is None else bool(value))
    if array.dtype[0] in "su":
        return (1 if value is None else int(value)) % (1 << array.bits)
    return _HALF.get(array.dtype, 0)


def _value(instruction: Instruction, operands: list[Value]) -> Value:
    dtype = instruction.arrays[0].dtype if len(instruction.arrays) == 1 else "tuple"
    value = _derived(instruction, operands)
    if dtype[0] in "su":
        return int(value) if value is not None and abs(value) < 1 << 63 else 1
    return int(bool(value)) if dtype == "pred" and value is not None else value


def _derived(instruction: Instruction, operands: list[Value]) -> Value:
    opcode = instruction.opcode
    if opcode == "constant":
        try:
            return float(_FLAGS.get(instruction.literal, instruction.literal))
        except ValueError:
            return None
    if opcode == "is-finite":
        return 1
    if opcode == "compare":
        return _compared(instruction, *operands)
    if opcode == "select":
        return operands[1 if operands[0] else 2]
    if opcode == "reduce":
        return _reduced(instruction, operands[0])
    if (opcode in ("and", "multiply") and 0 in operands) or opcode == "not":
        return None if operands == [None] else int(opcode == "not" and not operands[0])
    if opcode in _SAME:
        return operands[0]
    if opcode in _OPERATIONS and None not in operands:
        return _OPERATIONS[opcode](*operands)  # type: ignore[no-any-return]
    return None


def _compared(instruction: Instruction, left: Value, right: Value) -> Value:
    """A value that is not known is no NaN, and equals only itself."""
    direction, (first, second) = instruction.attribute("direction"), instruction.operands
    if first is second:
        return int(direction in ("EQ", "LE", "GE"))
    if left is None and right is None:
        return {"EQ": 0, "NE": 1}.get(direction)
    if first.arrays[0].dtype[0] in "su" and not (_is_constant(first) or _is_constant(second)):
        return {"EQ": 0, "NE": 1}.get(direction)
    return int(_OPERATIONS[direction](*(0.5 if each is None else each for each in (left, right))))


def _is_constant(value: Instruction) -> bool:
    while value.opcode in _SAME:
        value = value.operands[0]
    return value.opcode == "constant"


def _reduced(instruction: Instruction, value: Value) -> Value:
    if value is None or instruction.calls[0].root.opcode != "add":
        return value
    return value * (instruction.operands[0].elements // (instruction.elements or 1))

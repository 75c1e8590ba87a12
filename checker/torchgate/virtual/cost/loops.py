"""Finds how often a while loop runs, by running the integer arithmetic of its condition."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

from torchgate.virtual.cost.program import Instruction

_STATED = re.compile(rb'"known_trip_count":\s*\{\s*"n":\s*"(\d+)"')
# A loop that runs longer counts as unknown.
_MOST_TRIPS = 1 << 17

_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "minimum": min,
    "maximum": max,
    "select": lambda test, yes, no: yes if test else no,
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    **dict.fromkeys(("copy", "bitcast", "bitcast-convert", "convert", "reshape"), int),
}
_BITS = {"pred": 1, "s32": 32, "u32": 32, "s64": 64, "u64": 64}

# The values of the loop's tuple, by index.
_State = Callable[[int], int]


class _Unknown(Exception):
    """The value depends on data."""


def trip_count(loop: Instruction) -> int | None:
    if stated := _STATED.search(loop.config):
        return int(stated[1])
    body, condition = loop.calls
    start = loop.operands[0]
    if start.opcode != "tuple" or body.root.opcode != "tuple":
        return None
    try:
        indices = _needed(condition.root, body.root)
        state = {index: _value(start.operands[index], _no_state) for index in indices}
        for trips in range(_MOST_TRIPS):
            current = state.__getitem__
            if not _value(condition.root, current):
                return trips
            state = {index: _value(body.root.operands[index], current) for index in indices}
    except _Unknown:
        pass
    return None


def _needed(test: Instruction, update: Instruction) -> set[int]:
    """The parts of the loop's tuple that decide when it ends."""
    indices, seen, pending = set(), set(), [test]
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if _is_state(value):
            indices.add(value.tuple_index)
            pending.append(update.operands[value.tuple_index])
        else:
            pending += value.operands
    return indices


def _is_state(value: Instruction) -> bool:
    return value.opcode == "get-tuple-element" and value.operands[0].opcode == "parameter"


def _no_state(index: int) -> int:
    raise _Unknown


def _value(value: Instruction, state: _State) -> int:
    array = value.shape.arrays[0]
    if array.dtype not in _BITS or array.elements != 1:
        raise _Unknown
    if _is_state(value):
        return state(value.tuple_index)
    if value.opcode == "constant" and (constant := value.integer) is not None:
        return constant
    operation = _OPERATIONS.get(value.comparison or value.opcode)
    if operation is None:
        raise _Unknown
    result = int(operation(*(_value(operand, state) for operand in value.operands)))
    # A 64-bit counter is two 32-bit halves, whose carry relies on wrapping.
    size = 1 << _BITS[array.dtype]
    lowest = -size // 2 if array.dtype[0] == "s" else 0
    return (result - lowest) % size + lowest

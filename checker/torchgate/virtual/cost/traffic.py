"""Counts the bytes that an instruction reads from HBM and writes to it."""

from __future__ import annotations

from torchgate.virtual.cost.collectives import KINDS
from torchgate.virtual.cost.program import Instruction

_PARTIAL_READS = {"slice", "dynamic-slice", "gather"}
IN_PLACE = {"dynamic-update-slice", "scatter"}
# Inside a fusion, these only carry the state of an asynchronous collective along.
_CARRIERS = {"tuple", "custom-call", *KINDS}


def hbm_bytes(instruction: Instruction) -> int:
    """Arrays that the compiler keeps in the core's own memory move nothing."""
    read = sum(
        _read_by(instruction, operand)
        for operand in dict.fromkeys(instruction.operands)
        if any(array.in_hbm for array in operand.shape.arrays)
    )
    arrays = zip(instruction.shape.arrays, _written(instruction), strict=False)
    return read + sum(size for array, size in arrays if array.in_hbm)


def _read_by(user: Instruction, value: Instruction) -> int:
    whole = value.shape.padded_size
    if user.opcode == "fusion":
        pairs = zip(user.operands, user.calls[0].parameters, strict=True)
        return min(whole, sum(_read(inner) for outer, inner in pairs if outer is value))
    if user.operands[0] is value:
        if user.opcode in _PARTIAL_READS:
            return min(whole, user.shape.padded_size)
        if user.opcode in IN_PLACE:
            return 0
    return whole


def _read(value: Instruction) -> int:
    """How much of a value inside a fusion its users need."""
    return sum(
        _read(user) if user.opcode == "bitcast" else _read_by(user, value)
        for user in value.users
        if user.opcode not in _CARRIERS
    )


def _written(value: Instruction, fused: bool = False) -> list[int]:
    """The bytes written to each array of a result."""
    opcode = value.opcode
    if opcode == "fusion":
        return _written(value.calls[0].root, fused=True)
    if opcode == "tuple":
        return [size for part in value.operands for size in _written(part, fused)]
    if opcode == "bitcast":
        return _written(value.operands[0], fused)
    if opcode == "get-tuple-element":
        source = value.operands[0]
        sizes = _written(source, fused)
        return [sizes[position] for position in source.shape.span(value.tuple_index)]
    if opcode in IN_PLACE:
        update = value.operands[-1 if opcode == "scatter" else 1]
        return [update.shape.padded_size] * len(value.shape.arrays)
    if fused and (opcode in _CARRIERS or opcode == "parameter"):
        return [0] * len(value.shape.arrays)
    return [array.padded_size for array in value.shape.arrays]

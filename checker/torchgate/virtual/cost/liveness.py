"""Finds the buffers in HBM that are alive when a program needs the most memory."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from torchgate.virtual.cost.names import Names
from torchgate.virtual.cost.program import Computation, Instruction, Program
from torchgate.virtual.cost.shapes import Array
from torchgate.virtual.cost.traffic import IN_PLACE

# Their result is their first operand's memory.
_VIEWS = {"bitcast", "while", "opt-barrier", "add-dependency", "domain", *IN_PLACE}
# A fusion with one of these may read an element after it has written that place.
_REORDERS = {"transpose", "copy", "reverse", "gather", "sort", "concatenate", "pad", "reshape"}


@dataclass(frozen=True)
class Buffer:
    op_name: str
    shape: str
    bytes: int
    argument: bool


@dataclass(eq=False)
class _Life:
    array: Array
    maker: Instruction
    first: int
    last: int
    # It lies in memory that something else accounts for.
    borrowed: bool = False
    argument: bool = False

    @property
    def size(self) -> int:
        return self.array.padded_size if self.array.in_hbm and not self.borrowed else 0


def follow(program: Program, names: Names) -> tuple[list[Buffer], list[int]]:
    """Those buffers, largest first, and the bytes that are alive at each instruction."""
    root = program.entry.root.shape
    donated = [position for index in program.donated_outputs for position in root.span(*index)]
    lives, totals = _peak(program.entry, donated, entry=True)
    buffers = [
        Buffer(names.of(life.maker), str(life.array), life.size, life.argument) for life in lives
    ]
    return sorted(buffers, key=lambda buffer: -buffer.bytes), totals


def _peak(
    computation: Computation, borrowed_outputs: list[int], entry: bool
) -> tuple[list[_Life], list[int]]:
    end = len(computation.instructions)
    values: dict[Instruction, list[_Life]] = {}
    lives: list[_Life] = []
    for time, instruction in enumerate(computation.instructions):
        for operand in instruction.operands if instruction.opcode != "get-tuple-element" else ():
            for life in values[operand]:
                life.last = max(life.last, time)
        shared = _shared(instruction, values)
        values[instruction] = value = []
        for position, array in enumerate(instruction.shape.arrays):
            if position not in shared:
                shared[position] = life = _Life(array, instruction, time, time)
                lives.append(life)
                if instruction.opcode in ("parameter", "constant"):
                    life.first, life.last = 0, end
                    life.argument = instruction.opcode == "parameter"
                    life.borrowed = life.argument and not entry
            value.append(shared[position])
        for life in _inner_peak(instruction):
            life.first = life.last = time
            lives.append(life)
    for position, life in enumerate(values[computation.root]):
        life.last = end
        life.borrowed |= position in borrowed_outputs and not life.argument
    _overwrite_operands(computation, values)
    changes = [0] * (end + 2)
    for life in lives:
        changes[life.first] += life.size
        changes[life.last + 1] -= life.size
    totals = list(itertools.accumulate(changes))
    peak = totals.index(max(totals))
    return [life for life in lives if life.size and life.first <= peak <= life.last], totals[:end]


def _inner_peak(instruction: Instruction) -> list[_Life]:
    """What a loop or a branch needs beyond its operands and results."""
    if instruction.opcode not in ("while", "conditional", "call"):
        return []
    peaks = [
        _peak(called, list(called.root.shape.span()), entry=False)[0]
        for called in instruction.calls
    ]
    return max(peaks, key=lambda lives: sum(life.size for life in lives))


def _shared(instruction: Instruction, values: dict[Instruction, list[_Life]]) -> dict[int, _Life]:
    """The arrays of a result that lie in an operand's memory, by position."""
    opcode, operands, shape = instruction.opcode, instruction.operands, instruction.shape
    if not operands:
        return {}
    first = values[operands[0]]
    if opcode in _VIEWS or (opcode == "async-update" and shape == operands[0].shape):
        return dict(enumerate(first))
    if opcode == "async-update":
        # It hands over the operands that its start was not given.
        return dict(enumerate(life for operand in operands[1:] for life in values[operand]))
    if opcode == "get-tuple-element":
        return dict(enumerate(first[p] for p in operands[0].shape.span(instruction.tuple_index)))
    if opcode == "copy-start":
        return dict(zip(shape.span(1), first, strict=True))
    if opcode in ("copy-done", "all-reduce-done"):
        return dict(enumerate(first))
    if opcode in ("async-done", "all-gather-done", "collective-permute-done"):
        return dict(enumerate(first[p] for p in operands[0].shape.span(1)))
    if opcode in ("tuple", "async-start", "all-gather-start", "collective-permute-start"):
        return dict(enumerate(life for operand in operands for life in values[operand]))
    shared = _updated_in_place(instruction, values) if opcode == "fusion" else {}
    for output, number, index in instruction.aliases:
        sources = (values[operands[number]][p] for p in operands[number].shape.span(*index))
        shared.update(zip(shape.span(*output), sources, strict=True))
    return shared


def _updated_in_place(
    fusion: Instruction, values: dict[Instruction, list[_Life]]
) -> dict[int, _Life]:
    body = fusion.calls[0]
    shared = {}
    for position, value in enumerate(body.root.operands if fusion.shape.parts else [body.root]):
        updated = False
        while value.opcode in IN_PLACE or value.opcode == "bitcast":
            updated |= value.opcode in IN_PLACE
            value = value.operands[0]
        if updated and value.opcode == "parameter":
            shared[position] = values[fusion.operands[body.parameters.index(value)]][0]
    return shared


def _overwrite_operands(computation: Computation, values: dict[Instruction, list[_Life]]) -> None:
    """Let a fusion write over an operand of the same shape that nothing needs afterwards."""
    for time, instruction in enumerate(computation.instructions):
        if instruction.opcode != "fusion":
            continue
        results = [life.array for life in values[instruction] if life.first == time]
        for operand, inner in zip(
            instruction.operands, instruction.calls[0].parameters, strict=True
        ):
            for life in values[operand]:
                if life.last == time and life.array in results and _read_in_order(inner):
                    results.remove(life.array)
                    life.last -= 1


def _read_in_order(parameter: Instruction) -> bool:
    seen, pending = set(), list(parameter.users)
    while pending:
        if (user := pending.pop()) not in seen:
            if user.opcode in _REORDERS or user.opcode in ("convolution", "fusion"):
                return False
            seen.add(user)
            pending += user.users
    return True

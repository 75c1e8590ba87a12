"""Chooses the op_name that an instruction's cost is charged to."""

from __future__ import annotations

from collections import deque

from torchgate.virtual.cost.arithmetic import FREE, vector_operations
from torchgate.virtual.cost.program import Instruction

_HEAVY = {"convolution", "gather", "scatter", "sort"}
_HOLLOW = {*FREE, "fusion"}
# How many neighbours are asked before an instruction is left without a name.
_REACH = 64


class Names:
    def __init__(self) -> None:
        self._own: dict[Instruction, str] = {}

    def of(self, instruction: Instruction) -> str:
        """Its own name, or else that of the nearest operand, or else of the nearest user.

        An argument lends its name last, since it says where that was made, not who needs it.
        """
        return (
            self._own_name(instruction)
            or self._nearest(instruction, upstream=True)
            or self._nearest(instruction, upstream=False)
            or _source_name(instruction)
        )

    def _own_name(self, instruction: Instruction) -> str:
        if instruction not in self._own:
            inner = [i for i in instruction.inside() if i.opcode not in _HOLLOW]
            inner.sort(key=_weight, reverse=True)
            names = (part.op_name for part in (*inner, instruction))
            self._own[instruction] = next(filter(None, names), "")
        return self._own[instruction]

    def _nearest(self, instruction: Instruction, upstream: bool) -> str:
        pending = deque([instruction])
        for _ in range(_REACH):
            if not pending:
                break
            current = pending.popleft()
            if current.opcode not in FREE and (name := self._own_name(current)):
                return name
            pending += current.operands if upstream else current.users
        return ""


def _source_name(instruction: Instruction) -> str:
    while instruction.operands:
        instruction = instruction.operands[0]
    return instruction.op_name


def _weight(instruction: Instruction) -> tuple[bool, float, int]:
    return instruction.opcode in _HEAVY, vector_operations(instruction), instruction.shape.size

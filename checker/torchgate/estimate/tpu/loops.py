"""Finds how often a while loop runs."""

from __future__ import annotations

import re

from torchgate.model.hlo import Instruction

_STATED = re.compile(r'"known_trip_count":\{"n":"(\d+)"')


def trip_count(loop: Instruction) -> int | None:
    """A scan may get its length as an argument. It then takes one row of its arrays each time."""
    if stated := _STATED.search(loop.attributes):
        return int(stated[1])
    lengths = {
        whole[0]
        for each in loop.calls[-1].instructions
        if each.opcode in ("dynamic-slice", "dynamic-update-slice")
        and each.operands[0].opcode == "get-tuple-element"
        and (whole := each.operands[0].arrays[0].dims)
        and _part(each).arrays[0].dims == (1, *whole[1:])
    }
    return lengths.pop() if len(lengths) == 1 else None


def _part(instruction: Instruction) -> Instruction:
    return instruction if instruction.opcode == "dynamic-slice" else instruction.operands[1]

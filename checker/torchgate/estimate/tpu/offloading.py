"""Arrays that a program moves to the host's memory, and back."""

from __future__ import annotations

from torchgate.model.hlo import Instruction


def is_transfer(value: Instruction) -> bool:
    return _target(value) in ("MoveToHost", "MoveToDevice")


def is_on_host(value: Instruction, index: int = 0) -> bool:
    """Of the array at this position in a result. A loop's stack of such arrays is there too."""
    if value.opcode == "while":
        result = value.calls[-1].root
        return len(result.operands) == len(value.arrays) and _is_moved(result.operands[index])
    if value.opcode == "broadcast":
        tuples = (each for each in value.users if each.opcode == "tuple")
        loops = ((each, loop) for each in tuples for loop in each.users if loop.opcode == "while")
        return any(is_on_host(loop, each.operands.index(value)) for each, loop in loops)
    return _is_moved(value)


def _is_moved(value: Instruction) -> bool:
    while value.opcode in ("reshape", "dynamic-update-slice"):
        value = value.operands[value.opcode != "reshape"]
    return _target(value) == "MoveToHost"


def _target(value: Instruction) -> str:
    return value.attribute("custom_call_target") if value.opcode == "custom-call" else ""

"""Reads an optimized program into scheduled computations.

The field numbers are those of OpenXLA's hlo.proto and xla_data.proto.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchgate.virtual.cost.shapes import Shape, read_shape
from torchgate.virtual.cost.wire import Message, UnreadableProgram

# Newer compilers put the computation's id in the upper half of some instruction ids.
_LOCAL_ID = 0xFFFFFFFF


@dataclass(eq=False, repr=False, slots=True)
class Instruction:
    opcode: str
    shape: Shape
    calls: list[Computation]
    # The backend's JSON: cycles, trip counts, and the bodies of kernels.
    config: bytes
    proto: Message
    operands: list[Instruction] = field(default_factory=list)
    users: list[Instruction] = field(default_factory=list)

    @property
    def op_name(self) -> str:
        return self.proto.message(7).text(2)

    @property
    def target(self) -> str:
        return self.proto.text(28)

    @property
    def tuple_index(self) -> int:
        return self.proto.number(13)

    @property
    def dimensions(self) -> list[int]:
        return self.proto.numbers(14)

    @property
    def window(self) -> list[Message]:
        return self.proto.message(15).messages(1)

    @property
    def comparison(self) -> str:
        return self.proto.text(63)

    @property
    def integer(self) -> int | None:
        """The value of a constant that is one boolean or one integer of 32 or 64 bits."""
        literal = self.proto.message(8)
        values = [value for number in (2, 4, 5, 6, 7) for value in literal.numbers(number)]
        return values[0] if len(values) == 1 else None

    @property
    def aliases(self) -> list[tuple[list[int], int, list[int]]]:
        """Each output index that shares a buffer, with the operand and the index in it."""
        return [(a.numbers(1), a.number(2), a.numbers(3)) for a in self.proto.messages(74)]

    @property
    def group_size(self) -> int:
        """How many devices take part in a collective, or 0 for all of them."""
        proto = self.proto
        devices = proto.message(87)
        if groups := proto.blobs(49) or devices.blobs(1):
            return len(Message(groups[0]).numbers(1))
        if 93 in proto:
            over = proto.message(93)
            mesh = [axis.number(2) for axis in over.message(1).messages(1)]
            return math.prod(a.message(2).number(2) or mesh[a.number(1)] for a in over.messages(2))
        return (proto.message(92) if 92 in proto else devices.message(2)).number(2)

    def inside(self) -> Iterator[Instruction]:
        """Yield what it wraps, at any depth. A custom call wraps what a SparseCore runs."""
        if self.calls and self.opcode in ("fusion", "async-start", "call", "custom-call"):
            for inner in self.calls[0].instructions:
                yield inner
                if inner.calls:
                    yield from inner.inside()


@dataclass(eq=False, repr=False)
class Computation:
    # In the order in which they run.
    instructions: list[Instruction]
    parameters: list[Instruction]
    root: Instruction


@dataclass(frozen=True)
class Program:
    entry: Computation
    devices: int
    # The tuple indices of the outputs that are written over a donated argument.
    donated_outputs: list[list[int]]


def read_program(data: bytes) -> Program:
    """Read an HloModuleProtoWithConfig, as PJRT_Executable_OptimizedProgram returns it."""
    outer = Message(data)
    module, config = outer.message(1), outer.message(2)
    payloads = module.blobs(22)
    schedules = {e.number(1): e.message(2).numbers(1) for e in module.message(7).messages(1)}
    computations: dict[int, Computation] = {}
    # A computation comes after those that it calls.
    for proto in map(Message, module.blobs(3)):
        number = proto.number(5)
        computations[number] = _computation(proto, schedules.get(number), computations, payloads)
    if module.number(6) not in computations:
        raise UnreadableProgram("the program has no entry computation")
    return Program(
        computations[module.number(6)],
        devices=max(config.number(4), 1) * max(config.number(5), 1),
        donated_outputs=[alias.numbers(1) for alias in module.message(8).messages(1)],
    )


def _computation(
    proto: Message,
    schedule: list[int] | None,
    earlier: dict[int, Computation],
    payloads: list[bytes],
) -> Computation:
    by_id: dict[int, Instruction] = {}
    for item in map(Message, proto.blobs(2)):
        config = item.blob(43)
        if 99 in item:
            payload = item.message(99)
            config = payloads[payload.number(2)] if 2 in payload else payload.blob(1)
        calls = [earlier[number] for number in item.numbers(38)]
        instruction = Instruction(item.text(2), read_shape(item.blob(3)), calls, config, item)
        by_id[item.number(35) & _LOCAL_ID] = instruction
    for instruction in by_id.values():
        instruction.operands = [by_id[n & _LOCAL_ID] for n in instruction.proto.numbers(36)]
        for operand in dict.fromkeys(instruction.operands):
            operand.users.append(instruction)
    ordered = [by_id[number & _LOCAL_ID] for number in schedule or by_id]
    parameters = [i for i in by_id.values() if i.opcode == "parameter"]
    parameters.sort(key=lambda parameter: parameter.proto.number(9))
    return Computation(ordered, parameters, by_id[proto.number(6) & _LOCAL_ID])

"""Counts the operations of the vector and matrix units."""

from __future__ import annotations

import math

from torchgate.virtual.cost.chips import VECTOR_SLOTS
from torchgate.virtual.cost.collectives import KINDS
from torchgate.virtual.cost.program import Instruction
from torchgate.virtual.cost.wire import Message

FREE = {
    "parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "after-all",
    "add-dependency", "partition-id", "replica-id", "domain",
}  # fmt: skip
_NO_ARITHMETIC = {
    *FREE, *KINDS, "broadcast", "bitcast-convert", "slice", "dynamic-slice",
    "dynamic-update-slice", "custom-call", "convolution", "dot",
}  # fmt: skip
# These have a unit of their own, which takes one register a cycle.
_TRANSCENDENTAL = {
    "exponential", "exponential-minus-one", "log", "log-plus-one", "logistic", "tanh", "erf",
    "sqrt", "rsqrt", "cbrt", "power", "sine", "cosine", "tan", "atan2", "divide", "remainder",
}  # fmt: skip


def vector_operations(instruction: Instruction) -> float:
    """Count operations on whole registers, so padding is paid for.

    The compiler has already spelled 64-bit arithmetic out in 32-bit instructions.
    """
    opcode, registers = instruction.opcode, instruction.shape.registers
    if opcode in _NO_ARITHMETIC and instruction.target != "TopK":
        return 0
    if opcode == "fusion":
        return sum(map(vector_operations, instruction.calls[0].instructions))
    if opcode in ("divide", "remainder") and instruction.shape.arrays[0].dtype[0] in "su":
        # Integers are divided a bit at a time.
        return registers * 32
    if opcode in _TRANSCENDENTAL:
        return registers * VECTOR_SLOTS
    if opcode == "reduce":
        return instruction.operands[0].shape.registers * _applied(instruction)
    if opcode in ("reduce-window", "select-and-scatter"):
        windows = instruction if opcode == "reduce-window" else instruction.operands[1]
        lengths = instruction.operands[0].shape.arrays[0].dims
        sizes = [axis.number(1) for axis in instruction.window]
        # A window that covers its axis from every place is the compiler's way to reduce once and
        # broadcast, as in a softmax.
        size = math.prod(
            1 if size >= 2 * length - 1 else size
            for size, length in zip(sizes, lengths, strict=True)
        )
        return windows.shape.registers * size * _applied(instruction)
    if opcode == "scatter":
        return instruction.operands[-1].shape.registers * _applied(instruction)
    if opcode == "sort":
        length = instruction.shape.arrays[0].dims[instruction.dimensions[0]]
        return _sorting(instruction, length)
    if instruction.target == "TopK":
        return _sorting(instruction, 2 * instruction.shape.arrays[0].dims[-1])
    return registers


def _applied(instruction: Instruction) -> int:
    """The length of the function that an instruction applies to each element."""
    inner = [i for called in instruction.calls for i in called.instructions]
    return max(1, sum(i.opcode not in FREE for i in inner))


def _sorting(instruction: Instruction, length: int) -> float:
    """A bitonic network: each stage compares every element and selects in every array."""
    depth = max(length - 1, 1).bit_length()
    each = _applied(instruction) + len(instruction.shape.arrays)
    return instruction.operands[0].shape.arrays[0].registers * each * depth * (depth + 1) / 2


def matrix_flops(instruction: Instruction) -> int:
    """Count a convolution's FLOPs, which is how the TPU compiler spells every matmul."""
    if instruction.opcode != "convolution":
        return 0
    axes = instruction.proto.message(16)
    image, kernel = (operand.shape.arrays[0].dims for operand in instruction.operands[:2])
    output = instruction.shape.arrays[0].dims
    flops = 2 * output[axes.number(9)] * output[axes.number(10)] * kernel[axes.number(3)]
    for window, source, result in zip(
        instruction.window, axes.numbers(11), axes.numbers(12), strict=True
    ):
        flops *= _taps(window, image[source], output[result])
    # The highest precision takes six passes in bfloat16, and the high one three.
    precision = max(instruction.proto.message(51).numbers(1), default=0)
    return flops * {1: 3, 2: 6}.get(precision, 1)


def _taps(window: Message, source: int, result: int) -> int:
    """Count the products along an axis that meet data. Batch axes are spelled as mostly padding."""
    size, stride, low, dilation, spread = (window.number(field) for field in (1, 2, 3, 5, 6))
    places = (o * stride + k * dilation - low for o in range(result) for k in range(size))
    return sum(0 <= place < source * spread and place % spread == 0 for place in places)

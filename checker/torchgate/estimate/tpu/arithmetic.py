"""The time that one instruction keeps the matrix unit or the vector unit busy."""

from __future__ import annotations

import math
import re

from torchgate.estimate.tpu import fusion
from torchgate.estimate.tpu.tiles import REGISTER, SUBLANES, registers, round_up
from torchgate.model.chips import Slice
from torchgate.model.hlo import Instruction, numbers_in

# A core starts so many operations on whole registers in a cycle, or one transcendental.
VECTOR_SLOTS = 4
# A float32 matmul is made of bfloat16 ones.
_PASSES = {"high": 3, "highest": 6}
# Integers are divided a bit at a time.
_INTEGER_DIVISION = 32
# There is no 64-bit arithmetic. A sum takes two halves and a carry. The other factor is from the
# TPU compiler's own estimate of cycles on a v5e.
_WIDE_SUM = 3
_WIDE_PRODUCT = 84
# Twenty rounds of Threefry, of five operations each, and its key injections give two words.
_RANDOM_WORD = 56
_NO_ARITHMETIC = {"broadcast", "bitcast-convert", "reshape", "slice", "dynamic-slice", "copy"}


def vector_seconds(operations: float, tpu: Slice) -> float:
    return operations / (VECTOR_SLOTS * tpu.cores * tpu.hertz)


def padded_flops(rows: float, inner: int, columns: int, width: int) -> float:
    """One operand is held in the square matrix unit, and the other's rows stream through it."""
    held, streamed = round_up(columns, width), round_up(math.ceil(rows), SUBLANES)
    swapped = round_up(math.ceil(rows), width) * round_up(columns, SUBLANES)
    return 2.0 * round_up(inner, width) * min(held * streamed, swapped)


def matmul_sizes(instruction: Instruction) -> tuple[int, float, int, int]:
    """So many products of a matrix of rows × inner with one of inner × columns."""
    left, right = (operand.arrays[0].dims for operand in instruction.operands[:2])
    if instruction.opcode == "dot":
        batch, inner = (
            math.prod(left[axis] for axis in instruction.numbers(f"lhs_{kind}_dims"))
            for kind in ("batch", "contracting")
        )
        rows, columns = (math.prod(each) // (batch * inner or 1) for each in (left, right))
        return batch, rows, inner, columns
    labels = instruction.attribute("dim_labels").partition("_")[2]
    features = right[labels.index("o")]
    groups = math.prod(
        instruction.numbers("feature_group_count") + instruction.numbers("batch_group_count")
    )
    # A transposed convolution spreads its input with zeros, which cost nothing.
    spread = math.prod(numbers_in(instruction.attribute("lhs_dilate")))
    rows = instruction.elements // features
    return groups, rows / spread, math.prod(right) // features, features // groups


def passes(instruction: Instruction) -> int:
    is_wide = any(operand.arrays[0].bits >= 32 for operand in instruction.operands[:2])
    precisions = instruction.attribute("operand_precision").split(",")
    return max(_PASSES.get(each, 1) for each in precisions) if is_wide else 1


def matmul_seconds(instruction: Instruction, tpu: Slice) -> float:
    """A thin one, such as a depthwise convolution, is quicker on the vector unit."""
    batch, rows, inner, columns = matmul_sizes(instruction)
    flops = batch * padded_flops(rows, inner, columns, tpu.matrix_width) * passes(instruction)
    is_int8 = all(_narrowest(each) in ("s8", "u8", "s4", "u4") for each in instruction.operands)
    on_vector_unit = vector_seconds(2 * batch * rows * inner * columns / REGISTER, tpu)
    return min(flops / (tpu.flops * (tpu.int8_speedup if is_int8 else 1)), on_vector_unit)


def _narrowest(value: Instruction) -> str:
    """The compiler widens the operands of a matmul whose result is wider."""
    is_widened = value.opcode == "convert" and value.arrays[0].dtype[0] in "su"
    return (value.operands[0] if is_widened else value).arrays[0].dtype


def vector_operations(instruction: Instruction) -> float:
    """On whole registers, so that padding is paid for."""
    opcode, operands = instruction.opcode, instruction.operands
    if opcode in _NO_ARITHMETIC or opcode in fusion.MATMULS or not instruction.arrays:
        return 0
    count = registers(instruction.arrays[0])
    if opcode == "reduce":
        return registers(operands[0].arrays[0]) * _applied(instruction)
    if opcode in ("reduce-window", "select-and-scatter"):
        places = count if opcode == "reduce-window" else registers(operands[1].arrays[0])
        return places * _window(instruction) * _applied(instruction)
    if opcode in ("scatter", "dynamic-update-slice"):
        return registers(operands[-1 if opcode == "scatter" else 1].arrays[0])
    if opcode == "sort":
        length = instruction.arrays[0].dims[instruction.numbers("dimensions")[0]]
        return _sorting(instruction, length)
    if opcode == "topk" or instruction.attribute("custom_call_target") == "TopK":
        return _sorting(instruction, 2 * instruction.arrays[0].dims[-1])
    if opcode in ("rng", "rng-bit-generator"):
        return _RANDOM_WORD * instruction.arrays[-1].size / 4 / REGISTER
    return count * _for_one_element(instruction)


def _for_one_element(instruction: Instruction) -> float:
    opcode = instruction.opcode
    array = (instruction.operands[0] if opcode == "compare" else instruction).arrays[0]
    if array.dtype[0] not in "su":
        return VECTOR_SLOTS if opcode in fusion.TRANSCENDENTAL else 1
    is_division = opcode in ("divide", "remainder", "power")
    wide = _WIDE_PRODUCT if is_division or opcode == "multiply" else _WIDE_SUM
    return (_INTEGER_DIVISION if is_division else 1) * (wide if array.bits == 64 else 1)


def _applied(instruction: Instruction) -> float:
    """The cost of the function that an instruction applies to each element."""
    inner = (each for called in instruction.calls for each in called.instructions)
    return max(1, sum(_for_one_element(each) for each in inner if each.opcode not in fusion.VIEWS))


def _window(instruction: Instruction) -> int:
    """One that spans its axis is a running sum, which takes a logarithmic number of passes."""
    found = re.search(r"window=\{size=([\dx]+)", instruction.attributes)
    pairs = zip(
        numbers_in(found[1] if found else ""),
        instruction.operands[0].arrays[0].dims,
        instruction.arrays[0].dims,
        strict=False,
    )
    return math.prod(
        size.bit_length() if size >= length == result else size for size, length, result in pairs
    )


def _sorting(instruction: Instruction, length: int) -> float:
    """A bitonic network: each stage compares every element, and selects in every array."""
    depth = max(length - 1, 1).bit_length()
    each = _applied(instruction) + len(instruction.arrays)
    return registers(instruction.operands[0].arrays[0]) * each * depth * (depth + 1) / 2

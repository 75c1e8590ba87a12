"""The time of one kernel. Transfers run beside arithmetic, so the slowest of them decides."""

from __future__ import annotations

import math
import re

from torchgate.estimate.events import Bound
from torchgate.estimate.tpu import arithmetic, fusion
from torchgate.estimate.tpu.collectives import LATENCY
from torchgate.estimate.tpu.fusion import Kernel
from torchgate.estimate.tpu.tiles import LANES, REGISTER, result_size
from torchgate.model.chips import Chip, Slice
from torchgate.model.hlo import Instruction

# The shares of the data sheet's rates that one kernel reaches beside its latency. They are from the
# v6e's microbenchmarks in AI-Hypercomputer/tpu-recipes: a 4096³ matmul, and a copy of 32 MiB.
_MATMUL_SHARE = 2 * 4096**3 / 918e12 / (163.585e-6 - LATENCY)
_MEMORY_SHARE = 2 * 2**25 / 1638e9 / (49.359e-6 - LATENCY)
_STATED = re.compile(r'\b(flops|transcendentals|bytes_accessed)\\?":\s*\\?"?(\d+)')
_MODELLED = {
    *("reduce", "reduce-window", "select-and-scatter", "gather", "scatter", "sort", "topk"),
    *("dynamic-update-slice", "rng", "rng-bit-generator", "rng-get-and-update-state"),
    *("reshape", "transpose", "broadcast", "iota", "pad", "concatenate", "reverse"),
    *fusion.MATMULS,
    *fusion.SLICES,
    *fusion.ELEMENTWISE,
    # Custom calls.
    *("TopK", "ResizeNearest", "ResizeNearestGrad", "ResizeBilinear", "ResizeBilinearGrad"),
}


def name_of(kernel: Kernel) -> str:
    main = kernel.matmul or kernel.root
    if main.opcode == "custom-call":
        return main.attribute("custom_call_target")
    return "fusion" if main.opcode in fusion.ELEMENTWISE and kernel.body[1:] else main.opcode


def cost(kernel: Kernel, chip: Chip, tpu: Slice) -> tuple[float, Bound]:
    """An instruction without a model still pays for its operands' and its results' bytes."""
    operations = sum(map(arithmetic.vector_operations, kernel.body))
    moved = float(_traffic(kernel))
    matmuls = arithmetic.matmul_seconds(kernel.matmul, tpu) if kernel.matmul else 0.0
    root = kernel.root
    is_custom = root.opcode == "custom-call"
    stated = {name: int(value) for name, value in _STATED.findall(root.attributes * is_custom)}
    if stated:
        matmuls = stated.get("flops", 0) / tpu.flops
        operations = stated.get("transcendentals", 0) * arithmetic.VECTOR_SLOTS / REGISTER
        moved = stated.get("bytes_accessed") or moved
    memory, matmuls = moved / chip.bandwidth / _MEMORY_SHARE, matmuls / _MATMUL_SHARE
    # In a Pallas kernel each stage of a block waits for the one before, so the units take turns.
    vector = arithmetic.vector_seconds(operations, tpu)
    compute = vector + matmuls if stated else max(vector, matmuls)
    bound: Bound = "compute" if compute > memory else "memory"
    is_known = any(stated.values()) or (name_of(kernel) if is_custom else root.opcode) in _MODELLED
    return max(compute, memory) + LATENCY, bound if is_known else "unmodelled"


def _traffic(kernel: Kernel) -> int:
    root = kernel.root
    if root.opcode == "gather":
        return _touched(root, root.operands[1], root) + result_size(root)
    if root.opcode == "scatter":
        indices, updates = root.operands[len(root.operands) // 2], root.operands[-1]
        return 2 * _touched(root, indices, updates) + result_size(updates)
    updated = root.operands[0] if root.opcode == "dynamic-update-slice" else None
    read = sum(_read(each, kernel) for each in kernel.inputs if each is not updated)
    written = root.operands[1:2] if updated else kernel.outputs
    return read + sum(map(result_size, written))


def _read(value: Instruction, kernel: Kernel) -> int:
    """Less than all of it, if the kernel takes only slices."""
    taken = 0
    for user in (each for each in value.users if each in kernel.members):
        if user.opcode == "reshape" and user is not kernel.root:
            taken += _read(user, kernel)
        else:
            taken += result_size(user if user.opcode in fusion.SLICES else value)
    return min(taken, result_size(value))


def _touched(instruction: Instruction, indices: Instruction, slices: Instruction) -> int:
    """Each index of a gather or a scatter moves at least one row of a tile."""
    vector_axis = instruction.numbers("index_vector_dim")
    dims = indices.arrays[0].dims
    count = math.prod(length for axis, length in enumerate(dims) if axis not in vector_axis)
    return max(result_size(slices), count * LANES * 4)

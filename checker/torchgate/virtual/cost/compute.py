"""Times one instruction that runs on the core."""

from __future__ import annotations

import base64
import json
import math
import re
from dataclasses import dataclass
from functools import lru_cache

from torchgate.virtual.cost.arithmetic import FREE, matrix_flops, vector_operations
from torchgate.virtual.cost.chips import TRANSFER_LATENCY, VECTOR_SLOTS, Chip
from torchgate.virtual.cost.mlir import MAGIC, read_module
from torchgate.virtual.cost.mlir_text import read_text
from torchgate.virtual.cost.mosaic import KernelWork, kernel_work
from torchgate.virtual.cost.program import Instruction
from torchgate.virtual.cost.shapes import REGISTER
from torchgate.virtual.cost.traffic import hbm_bytes

_CYCLES = re.compile(rb'"estimated_cycles":\s*"(\d+)"')
_NO_CYCLES = 2**63 - 1
_TILE_BYTES = REGISTER * 4
# Custom calls that only name or reserve a buffer, and those that only copy one.
_FREE_CALLS = {"ConcatBitcast", "AllocateBuffer", "AssumeGatherIndicesInBound"}
_COPYING_CALLS = {"X64SplitLow", "X64SplitHigh", "X64Combine"}
# The compiler does not say how it carries these out, so their cost is a lower bound.
_GUESSED = {
    "gather", "scatter", "sort", "fft", "cholesky", "triangular-solve", "rng",
    "rng-bit-generator", "dot", "ragged-dot", "send", "recv", "infeed", "outfeed",
}  # fmt: skip


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    # The part of that time for which HBM is busy.
    hbm_seconds: float = 0.0
    # The kind of instruction that makes it a guess, if it is one.
    guess: str = ""


def compute_cost(instruction: Instruction, chip: Chip) -> Cost:
    """Transfers run beside arithmetic, so the slower of the two sets the time."""
    if instruction.opcode in FREE or instruction.target in _FREE_CALLS:
        return Cost()
    if instruction.target == "tpu_custom_call":
        return _kernel_cost(instruction, chip)
    parts = [instruction, *instruction.inside()]
    guess = next((part.opcode for part in parts if part.opcode in _GUESSED), "")
    if instruction.target and instruction.target not in _COPYING_CALLS:
        guess = instruction.target
    moving = hbm_bytes(instruction) / chip.hbm_rate
    if guess in ("gather", "scatter"):
        moving = max(moving, sum(map(_indexed_bytes, parts)) / chip.hbm_rate)
    working = chip.vector_seconds(vector_operations(instruction))
    if matmuls := [part for part in parts if part.opcode == "convolution"]:
        # The compiler's cycles are used only here. For other fusions they leave arithmetic out,
        # and charge every window a whole transfer's latency, which double buffering hides.
        found = _CYCLES.search(instruction.config)
        if found and 0 < int(found[1]) < _NO_CYCLES:
            working = max(working, int(found[1]) / chip.hertz)
        else:
            working = max(working, sum(map(matrix_flops, matmuls)) / chip.flops)
            guess = "convolution"
    return _overlapped(working, moving, guess)


def _overlapped(working: float, moving: float, guess: str) -> Cost:
    # Nothing hides the latency of the first transfer.
    return Cost(max(working, moving) + (TRANSFER_LATENCY if moving else 0.0), moving, guess)


def _indexed_bytes(instruction: Instruction) -> int:
    """Each index of a gather touches a whole tile. A scatter's reads one and writes it back."""
    if instruction.opcode not in ("gather", "scatter"):
        return 0
    gather = instruction.opcode == "gather"
    indices = instruction.operands[len(instruction.operands) // 2].shape.arrays[0]
    vector_axis = instruction.proto.message(33 if gather else 48).number(4)
    count = math.prod(dim for axis, dim in enumerate(indices.dims) if axis != vector_axis)
    return count * _TILE_BYTES * (1 if gather else 2)


def _kernel_cost(instruction: Instruction, chip: Chip) -> Cost:
    """Cost a Pallas kernel, or one of the compiler's own, from its body.

    The author's `cost_estimate` ignores masks and padding, so it only backs up a body that leaves
    the work open.
    """
    config = json.loads(instruction.config)["custom_call_config"]
    work = _body_work(config.get("body", ""), chip)
    working, moved = work.seconds, max(work.moved, hbm_bytes(instruction))
    if work.guessed:
        stated = config.get("cost_estimate", {})
        slots = int(stated.get("transcendentals", 0)) / REGISTER * VECTOR_SLOTS
        matmuls = int(stated.get("flops", 0)) / chip.flops
        working = max(working, matmuls + chip.vector_seconds(slots))
        moved = max(moved, int(stated.get("bytes_accessed", 0)))
    return _overlapped(working, moved / chip.hbm_rate, instruction.target if work.guessed else "")


@lru_cache(maxsize=64)
def _body_work(body: str, chip: Chip) -> KernelWork:
    data = base64.b64decode(body)
    try:
        module = read_module(data) if data.startswith(MAGIC) else read_text(data.decode())
        return kernel_work(module, chip)
    except (LookupError, TypeError, ValueError):
        # Mosaic's format is private and changes. The rest of the program can still be estimated.
        return KernelWork(0.0, 0.0, guessed=True)

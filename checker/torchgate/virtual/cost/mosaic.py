"""Counts what a Mosaic kernel does over its grid.

The kernel's arithmetic on grid indices is carried out, so the blocks that a causal mask skips cost
nothing, and a block is fetched only when its index changes.
"""

from __future__ import annotations

import math
import operator
import random
from collections.abc import Callable
from dataclasses import dataclass

from torchgate.virtual.cost.chips import VECTOR_SLOTS, Chip
from torchgate.virtual.cost.mlir import Operation, Region, Type, Value
from torchgate.virtual.cost.shapes import REGISTER, round_up

# A larger grid is sampled.
_POINTS = 4096

_Known = dict[Value, int]
_SCALAR: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": lambda a, b: int(a / b) if b else 0,
    "arith.remsi": lambda a, b: int(math.fmod(a, b)) if b else 0,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.select": lambda test, yes, no: yes if test else no,
    "arith.extui": int,
    "arith.extsi": int,
    "arith.index_cast": int,
}
# By arith.cmpi's predicate: the equalities, then the signed orders and the unsigned ones.
_COMPARE = [operator.eq, operator.ne, *[operator.lt, operator.le, operator.gt, operator.ge] * 2]
_REDUCTIONS = {"vector.multi_reduction", "tpu.all_reduce", "tpu.reduce_index"}
# These, and all of the math dialect, have units of their own, which take one register a cycle.
_SLOW = {
    "arith.divf", "tpu.reciprocal", "vector.transpose", "tpu.transpose", "tpu.rotate",
    "tpu.dynamic_rotate",
}  # fmt: skip


@dataclass(frozen=True)
class KernelWork:
    seconds: float
    moved: float
    # The work depends on data, or the kernel makes its own transfers.
    guessed: bool


def kernel_work(module: Operation, chip: Chip) -> KernelWork:
    functions = {f.attributes.get("sym_name"): f for f in module.regions[0].operations}
    main = max(functions.values(), key=lambda f: ("iteration_bounds" in f.attributes, _length(f)))
    grid: list[int] = main.attributes.get("iteration_bounds") or []
    # A bound that is only known at run time is negative.
    walk = _Walk(chip, guessed=any(bound < 0 for bound in grid))
    grid = [max(bound, 1) for bound in grid]
    body = main.regions[0]
    blocks = body.arguments[len(grid) + main.attributes.get("scalar_prefetch", 0) :]
    windows = [
        (window["transform_indices"], _size(block.type))
        for window, block in zip(main.attributes.get("window_params", []), blocks, strict=False)
        if window.get("transform_indices") is not None
    ]

    def block_index(index_map: str | tuple[int, ...], point: list[int]) -> list[int | None]:
        if isinstance(index_map, str):
            return walk.index(functions[index_map].regions[0], point)
        return [point[axis] for axis in index_map]

    total = math.prod(grid)
    steps = range(total) if total <= _POINTS else random.Random(0).sample(range(total), _POINTS)
    seconds = moved = 0.0
    for step in steps:
        point, previous = _point(step, grid), _point(step - 1, grid)
        seconds += walk.seconds(body, dict(zip(body.arguments, point, strict=False)))
        for index_map, size in windows:
            index = block_index(index_map, point)
            if step == 0 or None in index or index != block_index(index_map, previous):
                moved += size
    scale = total / len(steps)
    return KernelWork(seconds * scale, moved * scale, walk.guessed)


def _length(function: Operation) -> int:
    return sum(len(region.operations) for region in function.regions)


def _point(step: int, grid: list[int]) -> list[int]:
    point = []
    for bound in reversed(grid):
        step, index = divmod(step, bound)
        point.append(index)
    return point[::-1]


def _size(block: Type) -> int:
    return math.prod(block.dims or ()) * block.bits // 8


class _Walk:
    def __init__(self, chip: Chip, guessed: bool) -> None:
        self.chip, self.guessed = chip, guessed
        self._plans: dict[Region, tuple[float, list[Operation]]] = {}
        self._constants: _Known = {}

    def index(self, index_map: Region, point: list[int]) -> list[int | None]:
        known = dict(zip(index_map.arguments, point, strict=False))
        self.seconds(index_map, known)
        return self._values(index_map.operations[-1].operands, known)

    def seconds(self, region: Region, known: _Known) -> float:
        if region not in self._plans:
            self._plans[region] = self._plan(region)
        seconds, steps = self._plans[region]
        for step in steps:
            values = self._values(step.operands, known)
            if step.regions:
                seconds += self._control(step, values, known)
            elif None not in values:
                compute = _SCALAR.get(step.name) or _COMPARE[step.attributes["predicate"]]
                known[step.results[0]] = int(compute(*values))
        return seconds

    def _values(self, operands: list[Value], known: _Known) -> list[int | None]:
        return [known.get(value, self._constants.get(value)) for value in operands]

    def _plan(self, region: Region) -> tuple[float, list[Operation]]:
        """Split a region into what costs the same at every point, and what must be followed."""
        seconds, steps = 0.0, []
        for operation in region.operations:
            name = operation.name
            if name == "arith.constant":
                if isinstance(value := operation.attributes.get("value"), int):
                    self._constants[operation.results[0]] = value
            elif operation.regions:
                steps.append(operation)
            elif operation.results and operation.results[0].type.vector:
                seconds += _operation_seconds(operation, self.chip)
            elif name in _SCALAR or name == "arith.cmpi":
                steps.append(operation)
            elif name == "tpu.enqueue_dma":
                self.guessed = True
        return seconds, steps

    def _control(self, step: Operation, values: list[int | None], known: _Known) -> float:
        if step.name == "scf.if":
            if values[0] is not None:
                taken = step.regions[:1] if values[0] else step.regions[1:]
                return sum(self.seconds(region, known) for region in taken)
            self.guessed = True
            return max(self.seconds(region, known) for region in step.regions)
        once = sum(self.seconds(region, known) for region in step.regions)
        if step.name == "scf.for":
            start, stop, stride = values[:3]
            if start is not None and stop is not None and stride:
                return once * len(range(start, stop, stride))
        self.guessed |= step.name in ("scf.for", "scf.while")
        return once


def _operation_seconds(operation: Operation, chip: Chip) -> float:
    """Time one operation on vectors.

    A kernel's operations are added up, since each mostly needs the result of the one before.
    """
    name, result = operation.name, operation.results[0].type
    if name in ("tpu.matmul", "vector.contract"):
        *_, columns = dims = result.dims or (1,)
        rows = math.prod(dims) // columns
        depth = math.prod(operation.operands[0].type.dims or ()) // rows
        width = chip.matrix_width
        flops = 2 * round_up(rows, 8) * round_up(depth, width) * round_up(columns, width)
        # Full precision takes six passes in bfloat16.
        passes = 6 if "precision" in operation.attributes else 1
        return passes * flops / chip.flops
    if name in _REDUCTIONS:
        return chip.vector_seconds(_registers(operation.operands[0].type))
    if name in _SLOW or name.startswith("math."):
        return chip.vector_seconds(_registers(result) * VECTOR_SLOTS)
    # Loads, stores, casts of shape and broadcasts take none of the arithmetic slots.
    return chip.vector_seconds(_registers(result)) if name.startswith("arith.") else 0.0


def _registers(vector: Type) -> float:
    *outer, rows, columns = (1, 1, *(vector.dims or ()))
    return math.prod(outer) * round_up(rows, 8) * round_up(columns, 128) / REGISTER

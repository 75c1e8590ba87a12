"""Lowers Pallas kernels for a TPU, and writes what each costs into its custom call."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy

from torchgate.estimate.tpu.arithmetic import VECTOR_SLOTS, padded_flops
from torchgate.model.chips import Slice
from torchgate.worker.torch_api import names, patches
from torchgate.worker.torch_api.import_hooks import after_import

# What a kernel's conditions and its blocks' indices are made of.
_ON_INDICES: dict[str, Callable[..., Any]] = {
    "add": numpy.add,
    "sub": numpy.subtract,
    "mul": numpy.multiply,
    "neg": numpy.negative,
    "div": numpy.floor_divide,
    "rem": numpy.fmod,
    "sign": numpy.sign,
    "min": numpy.minimum,
    "max": numpy.maximum,
    "eq": numpy.equal,
    "ne": numpy.not_equal,
    "lt": numpy.less,
    "le": numpy.less_equal,
    "gt": numpy.greater,
    "ge": numpy.greater_equal,
    "and": numpy.logical_and,
    "or": numpy.logical_or,
    "not": numpy.logical_not,
    "convert_element_type": numpy.asarray,
    "select_n": lambda which, *cases: numpy.choose(numpy.asarray(which, int), cases),
}
_TRANSCENDENTAL = {
    *("exp", "exp2", "log", "log1p", "tanh", "logistic", "erf", "sqrt", "rsqrt", "div", "pow"),
}
_FREE = {"get", "swap", "broadcast_in_dim", "reshape", "squeeze", "slice", "repeat"}
_MOST_POINTS = 1 << 22
# By the shape of splash attention's latest table of blocks: the share that its mask leaves to run.
_unmasked: dict[tuple[int, ...], float] = {}


class _Unknown(Exception):
    """The work depends on the kernel's data."""


def follow(cleanup: ExitStack, tpu: Slice) -> None:
    def register(_: object) -> None:
        names.JAX_REGISTER_LOWERING(names.PALLAS_CALL.get(), partial(_lower, tpu), platform="cpu")

    after_import(cleanup, names.PALLAS_CALL.module, register)
    for patch in patches.SPLASH_MASKS.values():
        patch.wrap_on_import(cleanup, _note_mask)


def _note_mask(process: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """The kernel gets the table as data, which is no longer known when it is lowered."""
    result = process(*arguments, **keywords)
    if isinstance(blocks := result[0].block_mask, numpy.ndarray):
        _unmasked[blocks.shape] = float(numpy.mean(blocks > 0))
    return result


def _lower(tpu: Slice, context: Any, *operands: Any, **given: Any) -> Any:
    if given["interpret"]:
        return names.PALLAS_LOWERING(context, *operands, **given)
    given.pop("backend", None)
    try:
        cost = _cost(given["jaxpr"], given["grid_mapping"], tpu)
        given["cost_estimate"] = names.PALLAS_COST(*map(round, cost))
    except _Unknown:  # The author's own estimate stands, if there is one.
        pass
    return names.PALLAS_TPU_LOWERING(context, *operands, **given)


@dataclass
class _Walk:
    """Goes through a kernel's body once, with each index as an array over the grid."""

    points: Any
    width: int
    # How often a branch is taken that data decides.
    taken: float = 1.0
    flops: float = 0.0
    # On single elements.
    operations: float = 0.0

    def run(self, jaxpr: Any, arguments: list[Any], times: Any) -> list[Any]:
        """`times` is how often each point runs it. A value that is not an index is None."""
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(jaxpr.invars, arguments, strict=False))

        def value(variable: Any) -> Any:
            return variable.val if hasattr(variable, "val") else values.get(variable)

        for equation in jaxpr.eqns:
            results = self._equation(equation, [value(each) for each in equation.invars], times)
            values |= zip(equation.outvars, results, strict=False)
        return [value(each) for each in jaxpr.outvars]

    def _equation(self, equation: Any, operands: list[Any], times: Any) -> list[Any]:
        name, given = equation.primitive.name, equation.params
        shapes = [getattr(each.aval, "shape", ()) for each in (*equation.invars, *equation.outvars)]
        if name == "program_id":
            return [self.points[given["axis"]]]
        if name in _ON_INDICES and not any(shapes):
            is_known = all(each is not None for each in operands)
            return [_ON_INDICES[name](*operands)] if is_known else []
        if name == "cond":
            # A branch that data decides is taken to be the last, which `pl.when` runs.
            taken = len(given["branches"]) - 1 if operands[0] is None else operands[0]
            times = times * (self.taken if operands[0] is None else 1)
            for index, branch in enumerate(given["branches"]):
                self.run(branch, operands[1:], times * (taken == index))
        elif name == "scan":
            self.run(given["jaxpr"], operands[: given["num_consts"]], times * given["length"])
        elif name in ("while", "dma_start"):
            raise _Unknown
        elif inner := given.get("jaxpr") or given.get("call_jaxpr"):
            return self.run(inner, operands, times)
        elif name == "dot_general":
            (contracted, _), (batched, _) = given["dimension_numbers"]
            inner, batch = (math.prod(shapes[0][a] for a in axes) for axes in (contracted, batched))
            rows, columns = (math.prod(shape) // (inner * batch) for shape in shapes[:2])
            self.flops += times.sum() * batch * padded_flops(rows, inner, columns, self.width)
        elif name not in _FREE and shapes:
            each = VECTOR_SLOTS if name in _TRANSCENDENTAL else 1
            self.operations += times.sum() * each * max(map(math.prod, shapes))
        return []


def _cost(jaxpr: Any, mapping: Any, tpu: Slice) -> tuple[float, float, float]:
    """FLOPs, transcendentals and bytes. All the vector unit's work counts as transcendentals."""
    grid = mapping.grid
    if not all(isinstance(each, int) for each in grid) or math.prod(grid) > _MOST_POINTS:
        raise _Unknown
    once = numpy.ones(math.prod(grid))
    tables = (each.aval.shape for each in jaxpr.invars[: mapping.num_index_operands])
    taken = next((_unmasked[each] for each in tables if each in _unmasked), 1.0)
    walk = _Walk(numpy.indices(grid).reshape(len(grid), once.size), tpu.matrix_width, taken)
    walk.run(jaxpr, [], once)
    moved = 0
    for block in mapping.block_mappings:
        indices = _Walk(walk.points, walk.width).run(block.index_map_jaxpr, list(walk.points), once)
        # A block is moved again only when its index has changed.
        changes = numpy.zeros(once.size - 1, bool)
        for index in indices:
            changes |= index is None or numpy.diff(index * once) != 0
        whole = block.transformed_block_aval
        moved += (1 + int(changes.sum())) * math.prod(whole.shape) * whole.dtype.itemsize
    return walk.flops, walk.operations / VECTOR_SLOTS, moved

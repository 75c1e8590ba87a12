"""Matmuls of cuBLAS and CUTLASS in any precision, grouped ones, and recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Iterator

from torchgate.analysis.kernels.launched import Family, Launched, pass_over, precision_of
from torchgate.estimate.gpu.kernels import (
    Kernel,
    Matmul,
    Sweep,
    Traffic,
)
from torchgate.trace import op_names


def _matmul(op: Launched) -> Iterator[Kernel]:
    """cuBLAS takes a matrix by rows or by columns. torch copies any other."""
    call, alignment = op.call, 16
    first = op_names.MATMULS.get(call.name, 0)
    left, right = call.args[first : first + 2]
    if left.strides is None or right.strides is None:
        return
    for matrix in (left, right, call.outputs[0]):
        strides = (matrix.strides or ())[-2:]
        if 1 not in strides and 1 not in matrix.shape[-2:]:
            yield pass_over("copy_", matrix)
            strides = matrix.shape[-1:]
        alignment = math.gcd(alignment, max(strides) * matrix.itemsize)
    *batch, rows, inner = left.shape
    kind = precision_of(left, call.allows_tf32)
    products = math.prod(batch) * (4 if left.is_complex else 1)
    inner *= 2 if kind == "float4" else 1
    yield Matmul(products, rows, inner, right.shape[-1], kind, op.traffic, alignment)


def _with_a_vector(op: Launched) -> Iterator[Kernel]:
    matrix = max(op.call.inputs, key=lambda each: each.elements)
    if matrix.strides is not None:
        rows = math.prod(matrix.shape[:-1])
        yield Matmul(1, rows, matrix.shape[-1], 1, precision_of(matrix), op.traffic)


def _grouped(op: Launched) -> Iterator[Kernel]:
    """The experts are taken to get equal shares, and each pads its share to whole tiles."""
    call = op.call
    left, right = call.args[:2]
    offsets, sizes = call.argument("offs"), [*left.shape[-2:], right.shape[-1]]
    experts = offsets.elements if offsets else left.shape[0]
    if offsets:
        ragged = {(2, 3): 0, (2, 2): 1, (3, 2): 2}[len(left.shape), len(right.shape)]
        sizes[ragged] = -(-sizes[ragged] // experts)
    rows, inner, columns = sizes
    kind, name = precision_of(left, call.allows_tf32), "grouped_matmul"
    if "cublas" in op.libraries:  # Without a kernel for this chip, torch takes them one by one.
        each = Traffic(*(n // experts for n in op.traffic))
        yield from [Matmul(1, rows, inner, columns, kind, each, name=name)] * experts
    else:
        yield Matmul(experts, rows, inner, columns, kind, op.traffic, name=name)


def by_flops(op: Launched) -> Iterator[Kernel]:
    """One square matmul of as many FLOPs. A recurrent layer also takes its positions in turn."""
    if not (flops := (call := op.call).flops):
        return
    side = math.ceil((flops / 2) ** (1 / 3))
    yield Matmul(1, side, side, side, precision_of(call.inputs[0], call.allows_tf32), op.traffic)
    if call.name in op_names.CUDNN_RNNS:
        length = (
            len(call.argument("batch_sizes")) or call.args[0].shape[call.argument("batch_first")]
        )
        yield Sweep("rnn_steps", "elementwise", 0, Traffic(0), length * call.argument("num_layers"))


FAMILY: Family = {
    "|".join((*op_names.MATMULS, "aten::_scaled_mm_v2")): _matmul,
    "aten::(addmv_?|mv|v?dot)": _with_a_vector,
    "aten::(_scaled)?_grouped_mm(_v2)?": _grouped,
}

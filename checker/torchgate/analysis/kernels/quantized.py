"""Quantized and 2:4-sparse kernels: torch's own, torchao's, bitsandbytes' and xformers'."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

from torchgate.analysis.kernels.launched import Family, Launched, pass_over, precision_of
from torchgate.estimate.gpu.kernels import (
    Counted,
    Kernel,
    Matmul,
    Traffic,
)
from torchgate.trace.calls import Tensor

# Instructions to unpack and scale one weight, and for one element of each other kind of kernel.
_UNPACK = 4
_ELEMENTWISE = {
    r"bitsandbytes::(dequantize_\w+|int8_(mm|vectorwise)_dequant)": 8,
    r"torchao::(un|de)\w+_tensor_core_tiled_layout": 8,
    r"bitsandbytes::(quantize_\w+|int8_(vectorwise|double)_quant)": 40,
    r"bitsandbytes::optimizer_update_32bit": 40,
    r"bitsandbytes::optimizer_update_8bit\w*": 150,
    r"(xformers|torchao)::(sparse24_(sm90_)?(sparsify|apply)\w*|to_sparse_semi\w+)": 30,
    r"xformers::silu_bw_fused": 30,
}
# Sparse tensor cores do half of the FLOPs, and gain about a third in practice.
_SPARSE = 2 / 3


def _sizes(op: Launched) -> tuple[Tensor, int, int, int]:
    """The activations, and the rows, the inner size and the columns of their product."""
    source, result = op.call.inputs[0], (op.call.outputs or op.call.written)[0]
    return source, math.prod(result.shape[:-1]), source.shape[-1], result.shape[-1]


def _weights_only(tile: int) -> Any:
    """The kernel unpacks all weights again for each tile of so many rows."""

    def kernels(op: Launched) -> Iterator[Kernel]:
        if op.calls_matmul:  # It has only unpacked the weights.
            weights = math.prod(_sizes(op)[2:])
            moved = Traffic(op.traffic.cold + weights * op.call.inputs[0].itemsize, op.traffic.cold)
            yield Counted("dequantize", moved, instructions=2 * _UNPACK * weights)
            return
        source, rows, inner, columns = _sizes(op)
        tiles, weights = -(-rows // tile), inner * columns
        kind = "float32" if tile == 1 else precision_of(source)
        flops = ((kind, 2.0 * tiles * tile * weights),)
        cached = tiles * max(each.extent for each in op.call.inputs[1:])
        unpacking = tiles * weights * _UNPACK
        yield Counted(
            "quantized_matmul", op.traffic, flops, unpacking, cached=cached, kind="matmul"
        )

    return kernels


def _both_quantized(op: Launched) -> Iterator[Kernel]:
    source, rows, inner, columns = _sizes(op)
    if op.calls_matmul:
        yield pass_over("dequantize", op.call.outputs[0])
        return
    kind = "float4" if "fp4" in op.call.name else precision_of(source)
    inner *= 2 if re.search("fp4|s4s4", op.call.name) else 1
    yield Matmul(1, rows, inner, columns, kind, op.traffic)


def _sparse(op: Launched) -> Iterator[Kernel]:
    """The compressed operand has half of the inner size, and the dense one all of it."""
    result, call = op.call.outputs[0], op.call
    dense = call.argument("dense_B", "B", "b", "mat2") or call.inputs[0]
    rows, columns = math.prod(result.shape[:-1]), result.shape[-1]
    inner = dense.elements // (columns if columns in dense.shape[-2:] else rows)
    sizes = rows, math.ceil(inner * _SPARSE), columns
    yield Matmul(1, *sizes, precision_of(dense), op.traffic, name="sparse_matmul")


def _elementwise(instructions: int) -> Any:
    return lambda op: [
        Counted(
            op.call.name.partition("::")[2],
            op.traffic,
            instructions=instructions * op.elements,
            launches=op.launches,
        )
    ]


FAMILY: Family = {
    r"bitsandbytes::gemv_4bit|aten::_weight_int8pack_mm": _weights_only(1),
    r"aten::_weight_int4pack_mm": _weights_only(16),
    r"bitsandbytes::gemm_4bit|aten::_mixed_dtypes_linear": _weights_only(64),
    r"torchao::(quant_llm_linear|marlin_(24|qqq)_gemm)": _weights_only(64),
    r"bitsandbytes::int8_(linear_matmul|(mixed_)?scaled_mm)": _both_quantized,
    r"torchao::(rowwise_scaled_linear_cutlass_\w+|mx_fp[48]_bf16|swizzle_\w*mm)": _both_quantized,
    r"aten::(_cslt_sparse_mm|_sparse_semi_structured_\w*(mm|linear))": _sparse,
    r"(xformers|torchao)::\w*sparse\w*(gemm|f8f8)": _sparse,
    **{ops: _elementwise(instructions) for ops, instructions in _ELEMENTWISE.items()},
}

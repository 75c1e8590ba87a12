"""Convolutions: cuDNN's, torch's depthwise ones, and its fallback."""

from __future__ import annotations

import math
from collections.abc import Iterator

from torchgate.analysis.kernels.launched import Family, Launched, pass_over, precision_of
from torchgate.estimate.gpu.kernels import (
    Convolution,
    Kernel,
    Sweep,
    Traffic,
)
from torchgate.trace import op_names
from torchgate.trace.calls import Call

FALLBACK = "convolution_fallback"


def _convolutions(op: Launched) -> Iterator[Kernel]:
    """Each of the two gradients is as much work as the forward pass."""
    call, traffic, is_cudnn = op.call, op.traffic, "cudnn" in op.libraries
    weight, source = call.argument("weight"), call.argument("input", "self")
    gradient, groups = call.argument("grad_output"), call.argument("groups") or 1
    result = call.outputs[0] if gradient is None else gradient
    side = source if call.argument("transposed") else result
    wanted = (True, False, False) if gradient is None else call.argument("output_mask")
    if gradient is not None:
        traffic = Traffic(*[source.extent + result.extent + weight.extent] * 2)
    is_last = any(
        len(each.shape) > 3 and each.shape[1] > 1 and (each.strides or ())[1:2] == (1,)
        for each in (source, result)
    )
    kernel = Convolution(
        side.elements // max(weight.shape[0], 1),
        math.prod(weight.shape[2:]),
        groups,
        weight.shape[1],
        weight.shape[0] // groups,
        precision_of(weight, call.allows_tf32),
        traffic,
        is_last,
        is_cudnn,
        len(source.shape) > 3,
    )
    yield from [kernel] * sum(wanted[:2])
    if is_fallback(op.call, op.libraries):
        # It unfolds each sample's windows into a matrix, and then calls cuBLAS.
        unfolded = kernel.positions * kernel.window * source.shape[1]
        moved = Traffic(2 * unfolded * source.itemsize)
        yield Sweep(FALLBACK, "strided", unfolded, moved, op.launches)
    if is_cudnn and call.argument("bias") is not None:
        yield pass_over("add_", result)
    if wanted[2]:
        yield Sweep("sum", "reduction", result.elements, Traffic(result.extent))


def is_fallback(call: Call, libraries: frozenset[str]) -> bool:
    return call.name in op_names.CONVOLUTIONS and "cublas" in libraries


FAMILY: Family = {"|".join(op_names.CONVOLUTIONS): _convolutions}

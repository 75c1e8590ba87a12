"""Describes the kernels that an op has launched, from its arguments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from torchgate.analysis.traffic import bytes_moved
from torchgate.estimate.gpu.kernels import (
    Attention,
    Convolution,
    Kernel,
    Matmul,
    Precision,
    Sweep,
    Traffic,
)
from torchgate.trace import op_names
from torchgate.trace.calls import Call, Tensor
from torchgate.trace.entries import Op

# The tensors of so many ops before this one may still be in the cache.
_RECENT_OPS = 4
_BY_SIZE: dict[int, Precision] = {1: "float8", 2: "half", 8: "float64"}


def kernels_of(op: Op, launches: int, is_cudnn: bool) -> list[Kernel]:
    call, moved = op.call, bytes_moved(op.call)
    cold = (e.extent for e, age in zip(call.inputs, op.ages, strict=True) if age > _RECENT_OPS)
    traffic = Traffic(moved, min(sum(cold), moved))
    if call.name in op_names.MATMULS and _are_plain(call.inputs):
        return list(_matmul(call, traffic))
    if call.name in op_names.CONVOLUTIONS:
        return list(_convolutions(call, traffic, is_cudnn))
    if call.name in op_names.ATTENTION_BACKENDS:
        return [_attention(call, op_names.ATTENTION_BACKENDS[call.name], traffic)]
    if call.flops:
        return list(_other_product(call, call.flops, traffic))
    if op_names.may_be_heavy(call.name):
        return [Sweep(call.short_name, "unmodelled", _most_elements(call), traffic, launches)]
    return [_sweep(call, traffic, launches)]


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    return all(each.strides is not None for each in tensors)


def _precision(tensor: Tensor, allows_tf32: bool) -> Precision:
    size = tensor.itemsize // (1 + tensor.is_complex)
    return _BY_SIZE.get(size) or ("tf32" if allows_tf32 else "float32")


def _other_product(call: Call, flops: int, traffic: Traffic) -> Iterator[Kernel]:
    """One square matmul of as many FLOPs. A recurrent layer also takes its positions in turn."""
    side, is_recurrent = math.ceil((flops / 2) ** (1 / 3)), call.name in op_names.CUDNN_RNNS
    kind = _precision(call.inputs[0], call.allows_tf32)
    yield Matmul(1, side, side, side, kind, traffic)
    if is_recurrent:
        length = (
            len(call.argument("batch_sizes")) or call.args[0].shape[call.argument("batch_first")]
        )
        yield Sweep("rnn_steps", "elementwise", 0, Traffic(0), length * call.argument("num_layers"))


def _most_elements(call: Call) -> int:
    return max((each.elements for each in (*call.inputs, *call.outputs)), default=0)


def _pass_over(name: str, tensor: Tensor) -> Sweep:
    return Sweep(name, "strided", tensor.elements, Traffic(2 * tensor.size))


def _matmul(call: Call, traffic: Traffic) -> Iterator[Kernel]:
    """cuBLAS takes a matrix by rows or by columns. torch copies any other."""
    first = op_names.MATMULS[call.name]
    left, right = call.args[first : first + 2]
    alignment = 16
    for matrix in (left, right, call.outputs[0]):
        strides = (matrix.strides or ())[-2:]
        if 1 not in strides and 1 not in matrix.shape[-2:]:
            yield _pass_over("copy_", matrix)
            strides = matrix.shape[-1:]
        alignment = math.gcd(alignment, max(strides) * matrix.itemsize)
    *batch, rows, inner = left.shape
    kind = _precision(left, call.allows_tf32)
    products = math.prod(batch) * (4 if left.is_complex else 1)
    yield Matmul(products, rows, inner, right.shape[-1], kind, traffic, alignment)


def _convolutions(call: Call, traffic: Traffic, is_cudnn: bool) -> Iterator[Kernel]:
    """Each of the two gradients is as much work as the forward pass."""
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
        _precision(weight, call.allows_tf32),
        traffic,
        is_last,
        is_cudnn,
        len(source.shape) > 3,
    )
    yield from [kernel] * sum(wanted[:2])
    if is_cudnn and call.argument("bias") is not None:
        yield _pass_over("add_", result)
    if wanted[2]:
        yield Sweep("sum", "reduction", result.elements, Traffic(result.extent))


def _attention(call: Call, backend: Any, traffic: Traffic) -> Attention:
    """Sequences of several lengths become equal ones, with as many queries, keys and scores."""
    sizes = call.attention
    assert sizes
    queries, keys = (round(sizes.scores / max(n, 1)) for n in (sizes.keys, sizes.queries))
    return Attention(
        backend,
        round(sizes.heads * sizes.queries / max(queries, 1)),
        queries,
        keys,
        sizes.products // (5 if sizes.is_backward else 2),
        bool(call.argument("is_causal", "custom_mask_type")),
        sizes.is_backward,
        _precision(call.argument("query"), False),
        traffic,
    )


def _sweep(call: Call, traffic: Traffic, launches: int) -> Sweep:
    name, elements, rows = call.short_name, _most_elements(call), 0
    pattern: Any = op_names.pattern_of(call.name)
    if pattern == "elementwise":
        pattern = "strided" if _is_strided(call) else pattern
        if "foreach" in name or "fused" in name:
            elements = sum(each.elements for each in call.inputs)
    elif pattern == "layer_norm":
        rows = elements // max(math.prod(call.argument("normalized_shape") or ()), 1)
    elif pattern == "pooling" and (window := call.argument("kernel_size")):
        results = min(each.elements for each in (call.inputs[0], call.outputs[0]))
        elements = results * (math.prod(window) if window[1:] else window[0] ** 2)
    elif pattern == "indexing":
        elements = min(elements, traffic.moved // 2)
    return Sweep(name, pattern, elements, traffic, launches, rows)


def _is_strided(call: Call) -> bool:
    """torch has a vectorised kernel only for operands that all lie alike in memory."""
    found = [each for each in (*call.outputs, *call.inputs) if each.device == "cuda"]
    if not (call.outputs and _are_plain(found)) or "foreach" in call.name:
        return False
    layouts = {
        tuple((n, step) for n, step in zip(each.shape, each.strides or (), strict=True) if n != 1)
        for each in found
    }
    span = sum((n - 1) * step for n, step in next(iter(layouts), ())) + 1
    return len(layouts) > 1 or span != found[0].elements

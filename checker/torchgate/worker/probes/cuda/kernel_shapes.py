"""Describes the kernels that an op has launched, from its arguments."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from torchgate.estimate.gpu.kernels import (
    Attention,
    Convolution,
    Kernel,
    Matmul,
    Precision,
    Sweep,
    Traffic,
)
from torchgate.worker.probes.common.offsets import with_offsets_on_host
from torchgate.worker.probes.eager.traffic import bytes_moved, extent, short_name
from torchgate.worker.probes.events import Op
from torchgate.worker.torch_api import ops, precision
from torchgate.worker.torch_api.attention_sizes import BACKENDS, attention_sizes
from torchgate.worker.torch_api.flop_formulas import flops_of, may_be_heavy
from torchgate.worker.torch_api.op_calls import argument

# The tensors of so many ops before this one may still be in the cache.
_RECENT_OPS = 4
_BY_SIZE: dict[int, Precision] = {1: "float8", 2: "half", 8: "float64"}


class KernelShapes:
    def __init__(self) -> None:
        self.recent: deque[set[int]] = deque(maxlen=_RECENT_OPS)

    def of(self, op: Op, calls: Sequence[str]) -> list[Kernel]:
        """`calls` names the function that launched each of its kernels."""
        traffic = self._traffic(op)
        if op.name in ops.MATMULS and _are_plain(op.inputs):
            return list(_matmul(op, traffic))
        if op.name in ops.CONVOLUTIONS:
            is_cudnn = any(each.startswith("cudnn") for each in calls)
            return list(_convolutions(op, traffic, is_cudnn))
        if op.name in BACKENDS:
            return [_attention(op, BACKENDS[op.name], traffic)]
        if flops := flops_of(op):
            return list(_other_product(op, flops, traffic))
        if may_be_heavy(op.name):
            return [Sweep(short_name(op), "unmodelled", _most_elements(op), traffic, len(calls))]
        return [_sweep(op, traffic, len(calls))]

    def _traffic(self, op: Op) -> Traffic:
        inputs, outputs = ({_address(t): t for t in each} for each in (op.inputs, op.outputs))
        stale = inputs.keys() - set().union(*self.recent)
        self.recent.append({*inputs, *outputs})
        moved = bytes_moved(op)
        return Traffic(moved, min(sum(extent(inputs[each]) for each in stale), moved))


def _are_plain(tensors: Sequence[Any]) -> bool:
    return all(each.layout == torch.strided and not each.is_nested for each in tensors)


def _address(tensor: Any) -> int:
    """Of its storage."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return 0
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())


def _precision(tensor: Any, allows_tf32: Any) -> Precision:
    size = tensor.element_size() // (1 + tensor.is_complex())
    return _BY_SIZE.get(size) or ("tf32" if allows_tf32() else "float32")


def _other_product(op: Op, flops: int, traffic: Traffic) -> Iterator[Kernel]:
    """One square matmul of as many FLOPs. A recurrent layer also takes its positions in turn."""
    side, is_recurrent = math.ceil((flops / 2) ** (1 / 3)), op.name in ops.CUDNN_RNNS
    kind = _precision(op.inputs[0], precision.recurrent if is_recurrent else precision.matmuls)
    yield Matmul(1, side, side, side, kind, traffic)
    if is_recurrent:
        length = len(argument(op, "batch_sizes")) or op.args[0].shape[argument(op, "batch_first")]
        yield Sweep("rnn_steps", "elementwise", 0, Traffic(0), length * argument(op, "num_layers"))


def _most_elements(op: Op) -> int:
    return max((int(each.numel()) for each in (*op.inputs, *op.outputs)), default=0)


def _pass_over(name: str, tensor: Any) -> Sweep:
    return Sweep(
        name, "strided", tensor.numel(), Traffic(2 * tensor.numel() * tensor.element_size())
    )


def _matmul(op: Op, traffic: Traffic) -> Iterator[Kernel]:
    """cuBLAS takes a matrix by rows or by columns. torch copies any other."""
    first = ops.MATMULS[op.name]
    left, right = op.args[first : first + 2]
    alignment = 16
    for matrix in (left, right, op.outputs[0]):
        strides = matrix.stride()[-2:]
        if 1 not in strides and 1 not in matrix.shape[-2:]:
            yield _pass_over("copy_", matrix)
            strides = matrix.shape[-1:]
        alignment = math.gcd(alignment, max(strides) * matrix.element_size())
    *batch, rows, inner = left.shape
    kind = _precision(left, precision.matmuls)
    products = math.prod(batch) * (4 if left.is_complex() else 1)
    yield Matmul(products, rows, inner, right.shape[-1], kind, traffic, alignment)


def _convolutions(op: Op, traffic: Traffic, is_cudnn: bool) -> Iterator[Kernel]:
    """Each of the two gradients is as much work as the forward pass."""
    weight, source = argument(op, "weight"), argument(op, "input", "self")
    gradient, groups = argument(op, "grad_output"), argument(op, "groups") or 1
    result = op.outputs[0] if gradient is None else gradient
    side = source if argument(op, "transposed") else result
    wanted = (True, False, False) if gradient is None else argument(op, "output_mask")
    if gradient is not None:
        traffic = Traffic(*[extent(source) + extent(result) + extent(weight)] * 2)
    is_last = any(
        each.dim() > 3 and each.shape[1] > 1 and each.stride(1) == 1 for each in (source, result)
    )
    kernel = Convolution(
        side.numel() // max(weight.shape[0], 1),
        math.prod(weight.shape[2:]),
        groups,
        weight.shape[1],
        weight.shape[0] // groups,
        _precision(weight, precision.convolutions),
        traffic,
        is_last,
        is_cudnn,
        source.dim() > 3,
    )
    yield from [kernel] * sum(wanted[:2])
    if is_cudnn and argument(op, "bias") is not None:
        yield _pass_over("add_", result)
    if wanted[2]:
        yield Sweep("sum", "reduction", result.numel(), Traffic(extent(result)))


def _attention(op: Op, backend: Any, traffic: Traffic) -> Attention:
    """Sequences of several lengths become equal ones, with as many queries, keys and scores."""
    sizes = attention_sizes(with_offsets_on_host(op))
    queries, keys = (round(sizes.scores / max(n, 1)) for n in (sizes.keys, sizes.queries))
    return Attention(
        backend,
        round(sizes.heads * sizes.queries / max(queries, 1)),
        queries,
        keys,
        sizes.products // (5 if sizes.is_backward else 2),
        bool(argument(op, "is_causal", "custom_mask_type")),
        sizes.is_backward,
        _precision(argument(op, "query"), lambda: False),
        traffic,
    )


def _sweep(op: Op, traffic: Traffic, launches: int) -> Sweep:
    name, elements, rows = short_name(op), _most_elements(op), 0
    pattern: Any = ops.pattern_of(op.func)
    if pattern == "elementwise":
        pattern = "strided" if _is_strided(op) else pattern
        if "foreach" in name or "fused" in name:
            elements = sum(each.numel() for each in op.inputs)
    elif pattern == "layer_norm":
        rows = elements // max(math.prod(argument(op, "normalized_shape") or ()), 1)
    elif pattern == "pooling" and (window := argument(op, "kernel_size")):
        results = min(each.numel() for each in (op.inputs[0], op.outputs[0]))
        elements = results * (math.prod(window) if window[1:] else window[0] ** 2)
    elif pattern == "indexing":
        elements = min(elements, traffic.moved // 2)
    return Sweep(name, pattern, elements, traffic, launches, rows)


def _is_strided(op: Op) -> bool:
    """torch has a vectorised kernel only for operands that all lie alike in memory."""
    found = [each for each in (*op.outputs, *op.inputs) if each.is_cuda]
    if not (op.outputs and _are_plain(found)) or "foreach" in op.name:
        return False
    layouts = {
        tuple((n, step) for n, step in zip(each.shape, each.stride(), strict=True) if n != 1)
        for each in found
    }
    span = sum((n - 1) * step for n, step in next(iter(layouts), ())) + 1
    return len(layouts) > 1 or span != found[0].numel()

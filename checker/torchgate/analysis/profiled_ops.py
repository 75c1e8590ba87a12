"""Rebuilds the call of an op from a profiler's trace, which has neither results nor names."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from torchgate.analysis import kernels
from torchgate.analysis.kernels.launched import Launched
from torchgate.analysis.traffic import bytes_moved
from torchgate.estimate.gpu.kernels import Grid, Kernel, Sweep, Traffic
from torchgate.model.profiled import ProfiledOp
from torchgate.trace import op_names
from torchgate.trace.calls import AttentionSizes, Call, Tensor, tensors

# By the name of C++'s type. The first match counts.
_TYPES = {
    "BFloat16": ("bf16", 2),
    "Half": ("f16", 2),
    "Float8": ("f8", 1),
    "complex<double": ("c128", 16),
    "complex": ("c64", 8),
    "double": ("f64", 8),
    "float": ("f32", 4),
    "long": ("s64", 8),
    "short": ("s16", 2),
    "^int$": ("s32", 4),
    "char|bool": ("s8", 1),
}
_FORWARD = "query key value cum_seq_q cum_seq_k max_q max_k dropout_p is_causal"
# The names of the first arguments, for the ops whose costs ask for any by name.
_NAMES = {
    "aten::_flash_attention_forward": _FORWARD,
    "aten::_flash_attention_backward": f"_ {_FORWARD.replace('value', 'value _ _')}",
    "aten::_efficient_attention_forward": "query key value _ _ _ max_q max_k _ custom_mask_type",
    "aten::_efficient_attention_backward": f"_ query key value {'_ ' * 5}max_k {'_ ' * 4}is_causal",
    "aten::_scaled_dot_product_cudnn_attention": "query key value _ _ _ is_causal",
    "aten::_cudnn_attention_forward": "query key value _ _ _ _ _ _ _ is_causal",
    "aten::_cudnn_attention_backward": f"_ query key value {'_ ' * 10}is_causal",
    "flash_attn_3::fwd": f"query key value {'_ ' * 9}max_q max_k {'_ ' * 10}is_causal window_left",
    "flash_attn_3::bwd": f"_ query key value {'_ ' * 9}max_q max_k _ is_causal window_left",
    "aten::cudnn_convolution": "input weight padding stride dilation groups",
    "aten::convolution_backward": (
        "grad_output input weight _ _ _ _ transposed _ groups output_mask"
    ),
    "aten::native_layer_norm": "input normalized_shape",
    "aten::native_layer_norm_backward": "_ input normalized_shape",
}
# As a multiple of the memory's, with the help of the cache.
_MOST_BANDWIDTH = 2
_LIKE_THE_FIRST = ("softmax", "softmax_backward", "layer_norm", "batch_norm", "group_norm", "scan")


def kernels_of(op: ProfiledOp, bandwidth: float) -> list[Kernel]:
    """It is empty if the trace does not say enough."""
    with suppress(AttributeError, LookupError, TypeError, ValueError, ArithmeticError):
        args = tuple(_argument(*e) for e in zip_longest(op.shapes, op.strides, op.types, op.values))
        if kernels.GENERATED.match(op.name) and "_tem_" not in op.name:
            moved = sum(each.extent for each in tensors(args))
            # It has read only a part of its tensors, if no memory is as fast as that.
            is_whole = moved < _MOST_BANDWIDTH * bandwidth * op.seconds
            return [Sweep("triton", "triton", moved // 2, Traffic(moved))] * is_whole
        if call := _call(op, args):
            grids = tuple(Grid(each.blocks, each.threads) for each in op.kernels if each.threads)
            libraries = frozenset({"cudnn"} if re.search("cudnn|convolution", op.name) else ())
            traffic = Traffic(bytes_moved(call))
            return kernels.described(Launched(call, traffic, len(op.kernels), grids, libraries))
    return []


def _tensor(shape: Sequence[int], like: Tensor, strides: Sequence[int] | None = None) -> Tensor:
    strides = strides or [math.prod(shape[n + 1 :]) for n in range(len(shape))]
    extent = math.prod(n if stride else 1 for n, stride in zip(shape, strides, strict=True))
    own = tuple(shape), tuple(strides), math.prod(shape), extent * like.itemsize
    return Tensor(like.dtype, like.itemsize, "cuda" if shape else "cpu", *own)


def _argument(shape: Any, strides: Any, kind: str, value: str | None) -> Any:
    if found := next((own for names, own in _TYPES.items() if re.search(names, kind)), None):
        return _tensor(shape, Tensor(*found, "cuda", (), (), 1, 1), strides)
    with suppress(SyntaxError, ValueError):
        own = ast.literal_eval((value or "")[:200])
        return tuple(own) if isinstance(own, list) else own
    return None


def _call(op: ProfiledOp, args: tuple[Any, ...]) -> Call | None:
    """An op that was given `out` has it as its last argument."""
    name, inputs = op.name, tensors(args)
    named = dict(zip(_NAMES.get(name, "").split(), args, strict=False))
    pattern, attention = op_names.pattern_of(name), None
    if name in op_names.MATMULS:
        left, right = args[(first := op_names.MATMULS[name]) : first + 2]
        inputs, wide = inputs[: first + 2], replace(left, itemsize=max(left.itemsize, 2))
        like = args[-1] if isinstance(args[-1], Tensor) else wide
        outputs = [_tensor((*left.shape[:-1], right.shape[-1]), like)]
    elif "query" in named:
        attention = _attention(name, named)
        own = [named[each] for each in ("query", "key", "value")]
        outputs = own if attention.is_backward else own[:1]
    elif "weight" in named:
        outputs = [named["input"] if "grad_output" in named else _convolved(named)]
        name = name.replace("cudnn_", "")
    elif pattern in _LIKE_THE_FIRST or name.endswith("_"):
        outputs = inputs[:1]
    elif pattern == "reduction":
        axes = next((each for each in args if isinstance(each, tuple) and each), None)
        kept = inputs[0].elements // math.prod(inputs[0].shape[n] for n in axes) if axes else 1
        inputs, outputs = inputs[:1], [_tensor([kept], inputs[0])]
    elif pattern == "elementwise" and all("elementwise_kernel" in e.name for e in op.kernels):
        outputs = [_broadcast(inputs)]
    else:
        return None
    args = tuple(each if each in inputs or not isinstance(each, Tensor) else None for each in args)
    allows_tf32 = any(re.search("tf32|s1688|tensorop", each.name) for each in op.kernels)
    given = name, args, named, tuple(inputs), tuple(outputs)
    return Call(*given, attention=attention, allows_tf32=allows_tf32)


def _broadcast(inputs: Sequence[Tensor]) -> Tensor:
    shape = [max(e) for e in zip_longest(*(each.shape[::-1] for each in inputs), fillvalue=1)][::-1]
    widest = max(inputs, key=lambda each: (bool(each.shape), each.is_float, each.itemsize))
    dense = (e.strides for e in inputs if list(e.shape) == shape and _is_dense(e))
    return _tensor(shape, widest, next(dense, None))


def _is_dense(tensor: Tensor) -> bool:
    sides = zip(tensor.shape, tensor.strides or (), strict=True)
    return sum((n - 1) * stride for n, stride in sides) + 1 == tensor.elements


def _convolved(named: dict[str, Any]) -> Tensor:
    source, weight = named["input"], named["weight"]
    settings = (named[each] for each in ("padding", "stride", "dilation"))
    sides = [
        (size + 2 * padding - dilation * (window - 1) - 1) // stride + 1
        for size, window, padding, stride, dilation in zip(
            source.shape[2:], weight.shape[2:], *settings, strict=True
        )
    ]
    return _tensor((source.shape[0], weight.shape[0], *sides), source)


def _attention(name: str, named: dict[str, Any]) -> AttentionSizes:
    """Sequences that are laid end to end are taken to be as long as the longest."""
    query, key, is_backward = (
        named["query"].shape,
        named["key"].shape,
        name.endswith(("bwd", "backward")),
    )
    if len(query) == 3:
        heads, queries, keys, length = query[1], query[0], key[0], min(named["max_k"], key[0])
    else:
        axis = 2 if "cudnn" in name else 1
        heads, length = query[3 - axis], key[axis]
        queries, keys = query[0] * query[axis], key[0] * length
    products = query[-1] * (5 if is_backward else 2)
    return AttentionSizes(heads, queries, keys, queries * length, products, is_backward)

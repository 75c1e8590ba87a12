"""FLOPs of torch's matmul, convolution, attention and recurrent ops, from their arguments."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, Protocol

import torch

from torchgate.worker.torch_api import names, ops
from torchgate.worker.torch_api.tensors import is_fake, tensors


class Call(Protocol):
    func: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Any]
    outputs: list[Any]
    result: Any


Formula = Callable[[Call], Any]
# Ops that do much more arithmetic than they have elements. Each needs a formula.
HEAVY = re.compile(
    r"(mm|mv|dot|addr)(_|$)|matmul|conv(?!ert)|attention|attn|(::|_)(tri)?linear($|_)|rnn|lstm|gru"
    r"|_fft_|linalg_(?!vector_norm|cross|check)|[cp]dist|_solve|cholesky|geqrf|ormqr"
)
# These match that, but only rearrange weights or work on one element at a time.
LIGHT = re.compile(r"reorder|flatten_weight|pack(?!.*_mm)|_search|_thnn_fused|upsample|combination")
# Any other op of torch's in these is light. Of a custom op, nothing is known.
_OWN_NAMESPACES = (
    *("aten", "prim", "prims", "profiler", "inductor", "inductor_prims", "xla", "fsdp"),
    *("quantized", "mkldnn", "onednn", "mkl", "streams", "symm_mem"),
)


def flops_of(call: Call) -> int | None:
    """None for an op that has no formula."""
    return int(FORMULAS[call.name](call)) if call.name in FORMULAS else by_torchs_formula(call)


def by_torchs_formula(call: Call) -> int | None:
    """Also those that a library or the user registered with `register_flop_formula`."""
    formula = names.FLOP_FORMULAS.value.get(getattr(call.func, "overloadpacket", None))
    return int(formula(*call.args, **call.kwargs, out_val=call.result)) if formula else None


@cache
def may_be_heavy(name: str) -> bool:
    """An op without a namespace, such as `cond`, runs others that no dispatch mode sees."""
    if name.partition("::")[0] in _OWN_NAMESPACES:
        return bool(HEAVY.search(name)) and not LIGHT.search(name)
    return not name.startswith(ops.COLLECTIVE_NAMESPACES)


def argument(call: Call, *wanted: str) -> Any:
    """The first of these that the op has."""
    parameters = [each.name for each in names.schema_of(call.func).arguments]
    given = dict(zip(parameters, call.args, strict=False)) | call.kwargs
    return next((given[name] for name in wanted if name in given), None)


def _values(tensor: Any) -> list[Any] | None:
    """Only where reading them makes nothing wait."""
    readable = tensor is not None and tensor.device.type == "cpu" and not is_fake(tensor)
    return names.UNCOUNTED_TOLIST(tensor.flatten()) if readable else None


def _product(left: int) -> Formula:
    """Each element of the result sums over the last dimension of this argument."""
    return lambda call: 2 * call.outputs[0].numel() * call.args[left].size(-1)


def _product_by_right(right: int, axis: int = -2) -> Formula:
    """For a left operand that is compressed."""
    return lambda call: 2 * call.outputs[0].numel() * call.args[right].shape[axis]


def _sparse_product(first: int) -> Formula:
    def formula(call: Call) -> Any:
        left, right = call.args[first : first + 2]
        return 2 * _stored(left) * _stored(right) // max(left.shape[-1], 1)

    return formula


def _stored(tensor: Any) -> int:
    dense = tensor.layout == torch.strided
    return int(tensor.numel() if dense else names.stored_elements(tensor))


def _grouped_product(call: Call) -> Any:
    """The groups split one dimension, so each element meets one matrix of the other operand."""
    left, right = call.args[:2]
    if left.dim() == 3 and right.dim() == 2:
        return 2 * right.numel() * left.shape[-2]
    return 2 * left.numel() * right.shape[-1]


def _gradients(gradient: int, operand: int, mask: int | None) -> Formula:
    """Of a linear layer: one product for its input, and one for its weight."""

    def formula(call: Call) -> Any:
        products = 1 if mask is None else sum(call.args[mask][:2])
        return 2 * call.args[gradient].numel() * call.args[operand].size(-1) * products

    return formula


def _convolution(call: Call) -> Any:
    """Each element on the side that has the weight's first dimension meets one filter."""
    weight = argument(call, "weight")
    transposed = "transpose" in call.name or argument(call, "transposed")
    gradient = argument(call, "grad_output")
    result = call.outputs[0] if gradient is None else gradient
    side = argument(call, "input", "self") if transposed else result
    products = 1 if gradient is None else sum((argument(call, "output_mask") or (1, 1))[:2])
    return 2 * side.numel() * math.prod(weight.shape[1:]) * products


def _attention(query: int, matmuls: int) -> Formula:
    return lambda call: 2 * matmuls * call.args[query].numel() * call.args[query + 1].shape[-2]


def _packed_attention(query: int, matmuls: int) -> Formula:
    """Sequences laid end to end, as (tokens, heads, size), or padded with a batch before that."""

    def formula(call: Call) -> Any:
        q, k = call.args[query : query + 2]
        starts = [argument(call, f"cu_seq_{side}", f"cum_seq_{side}") for side in "qk"]
        if starts[0] is None:
            return 2 * matmuls * q.numel() * k.shape[-3]
        queries, keys = map(_values, starts)
        if not (queries and keys):
            return 2 * matmuls * q.numel() * argument(call, "max_k")
        pairs = zip(pairwise(queries), pairwise(keys), strict=True)
        scores = sum((b - a) * (d - c) for (a, b), (c, d) in pairs)
        return 2 * matmuls * scores * math.prod(q.shape[1:])

    return formula


def _flex_attention(block_mask: int, matmuls: int) -> Formula:
    """Its kernel skips the blocks that the mask leaves empty."""

    def formula(call: Call) -> Any:
        _, keys, partial, _, full, *_, block, _ = call.args[block_mask]
        dense, counts = _attention(0, matmuls)(call), _values(partial)
        if not counts:
            return dense
        blocks = sum(counts) + sum(_values(full) or ())
        return dense * blocks // (len(counts) * -(-keys // block))

    return formula


def _fused_layer(call: Call) -> int:
    """nn.MultiheadAttention and nn.TransformerEncoderLayer, fused for inference."""
    source = call.args[0]
    width = source.size(-1)
    lengths = [len(each) for each in source.unbind()] if source.is_nested else None
    weights = [t for t in call.inputs if t.dim() == 2 and width in t.shape and t.is_leaf]
    tokens = source.numel() // width
    projections = 2 * tokens * sum(t.numel() for t in weights if t.is_floating_point())
    scores = sum(n * n for n in lengths) if lengths else tokens * source.shape[-2]
    return int(projections + 4 * scores * width)


def _recurrent(products: int) -> Formula:
    """Each element of the sequence meets each weight matrix once."""

    def formula(call: Call) -> Any:
        source = argument(call, "input")
        listed = argument(call, "weight", "params") or call.args[1:3]
        weights = sum(each.numel() for each in tensors(listed) if each.dim() == 2)
        return 2 * products * weights * math.prod(source.shape[:-1])

    return formula


def _trilinear(call: Call) -> int:
    """nn.Bilinear. Each operand gets its missing dimensions, and all three are multiplied."""
    shapes = [list(each.shape) for each in call.args[:3]]
    for shape, added in zip(shapes, call.args[3:6], strict=True):
        for dimension in sorted(added):
            shape.insert(dimension, 1)
    return 2 * math.prod(map(max, *shapes))


def _einsum(call: Call) -> int:
    """XLA lowers a two-operand einsum whole, so no matmul is dispatched for it."""
    operands = tensors(call.args[1:])
    if len(operands) != 2 or not isinstance(call.args[0], str):
        return 0
    terms = call.args[0].replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        hidden = operand.dim() - len(term.replace("...", ""))
        labels = term.replace("...", "".join(map(str, range(hidden)))[::-1])
        sizes.update(zip(labels, operand.shape, strict=True))
    return 2 * math.prod(sizes.values())


def _all(formula: Formula, listed: str) -> dict[str, Formula]:
    return {f"aten::{name}": formula for name in listed.split()}


FORMULAS: dict[str, Formula] = {
    **_all(_product(0), "linear matmul mv dot"),
    **_all(_product(1), "addmv addmm_ baddbmm_ _addmm_activation"),
    **_all(_gradients(1, 0, 3), "linear_backward"),
    **_all(_gradients(0, 1, 3), "matmul_backward"),
    **_all(_attention(0, 2), "_scaled_dot_product_flash_attention_for_cpu"),
    **_all(_attention(1, 5), "_scaled_dot_product_flash_attention_for_cpu_backward"),
    **_all(_fused_layer, "_native_multi_head_attention _transformer_encoder_layer_fwd"),
    **_all(_einsum, "einsum"),
    **_all(_product(0), "vdot _int_mm _scaled_mm_v2 mkldnn_linear _mixed_dtypes_linear"),
    **_all(_product(0), "_weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu"),
    **_all(_product(0), "_weight_int4pack_mm_with_scales_and_zeros _dyn_quant_matmul_4bit"),
    **_all(_product(0), "_sparse_semi_structured_linear _cdist_forward _euclidean_dist"),
    **_all(_product(1), "addmv_"),
    **_all(_product_by_right(1), "_cslt_sparse_mm"),
    **_all(_product_by_right(2), "_sparse_semi_structured_mm"),
    **_all(_product_by_right(3), "_sparse_semi_structured_addmm"),
    **_all(_sparse_product(0), "hspmm _sparse_sparse_matmul _sparse_mm_reduce_impl"),
    **_all(_sparse_product(1), "_sparse_addmm sspaddmm"),
    **_all(_grouped_product, "_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2"),
    **_all(lambda call: 2 * call.args[1].numel() * call.args[2].shape[-1], "addbmm addbmm_"),
    **_all(lambda call: 2 * call.outputs[0].numel(), "addr addr_"),
    **_all(_gradients(1, 0, 3), "mkldnn_linear_backward"),
    **_all(_gradients(1, 2, None), "mkldnn_linear_backward_input"),
    **_all(_gradients(0, 1, None), "mkldnn_linear_backward_weights"),
    **_all(_trilinear, "_trilinear"),
    "aten::_foreach_mm": lambda call: sum(
        2 * left.numel() * right.shape[-1] for left, right in zip(*call.args[:2], strict=True)
    ),
    "aten::sparse_sampled_addmm": lambda call: 2 * _stored(call.args[0]) * call.args[1].shape[-1],
    "aten::_sparse_mm_reduce_impl_backward": lambda call: (
        2 * _stored(call.args[0]) * call.args[2].shape[-1] * sum(call.args[5])
    ),
    "aten::conv_tbc": lambda call: 2 * call.result.numel() * math.prod(call.args[1].shape[:2]),
    **_all(
        _convolution,
        """
        convolution_overrideable convolution_backward_overrideable
        _conv_depthwise2d conv_depthwise3d _nnpack_spatial_convolution mkldnn_convolution
        _slow_conv2d_backward slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d
        slow_conv_transpose2d slow_conv_transpose3d
        cudnn_convolution_relu cudnn_convolution_add_relu cudnn_convolution_transpose
        miopen_convolution miopen_convolution_relu miopen_convolution_add_relu
        miopen_convolution_transpose miopen_depthwise_convolution
        _mps_convolution _mps_convolution_transpose
        mps_convolution_backward mps_convolution_transpose_backward
        """,
    ),
    **_all(_attention(0, 2), "_cudnn_attention_forward _triton_scaled_dot_attention"),
    **_all(_attention(0, 2), "_scaled_dot_product_attention_math_for_mps"),
    **_all(_attention(0, 2), "_scaled_dot_product_fused_attention_overrideable"),
    **_all(_attention(1, 5), "_scaled_dot_product_fused_attention_overrideable_backward"),
    **_all(_attention(1, 5), "_cudnn_attention_backward"),
    **_all(_packed_attention(1, 2), "_flash_attention_forward_no_dropout_inplace"),
    **_all(_fused_layer, "_triton_multi_head_attention"),
    "flex_attention": _flex_attention(4, 2),
    "flex_attention_backward": _flex_attention(9, 5),
    **_all(_recurrent(1), "mkldnn_rnn_layer _cudnn_rnn miopen_rnn _lstm_mps"),
    **_all(_recurrent(2), "mkldnn_rnn_layer_backward _cudnn_rnn_backward miopen_rnn_backward"),
    **_all(_recurrent(2), "lstm_mps_backward"),
}

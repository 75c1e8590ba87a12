"""FLOPs of torch's matmul, convolution, attention and recurrent ops, from their arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.worker.torch_api import names
from torchgate.worker.torch_api.attention_sizes import attention_sizes
from torchgate.worker.torch_api.op_calls import Call, argument, values
from torchgate.worker.torch_api.tensors import tensors

Formula = Callable[[Call], Any]


def flops_of(call: Call) -> int | None:
    """None for an op that has no formula, here or from `register_flop_formula`."""
    if call.name in FORMULAS:
        return int(FORMULAS[call.name](call))
    formula = names.FLOP_FORMULAS.value.get(getattr(call.func, "overloadpacket", None))
    return int(formula(*call.args, **call.kwargs, out_val=call.result)) if formula else None


def _product(left: int) -> Formula:
    """Each element of the result sums over the last dimension of this argument."""

    def formula(call: Call) -> Any:
        pair = call.outputs[0], call.args[left]
        pairs = zip(*pair, strict=True) if pair[1].is_nested else [pair]
        return sum(2 * result.numel() * operand.size(-1) for result, operand in pairs) * _packing(
            pair[1]
        )

    return formula


def _packing(tensor: Any) -> int:
    """An element of float4 holds two numbers."""
    return 2 if str(tensor.dtype).endswith("_x2") else 1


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
        return 2 * right.numel() * left.shape[-2] * _packing(left)
    return 2 * left.numel() * right.shape[-1] * _packing(left)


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


def _attention(call: Call) -> int:
    return attention_sizes(call).flops


def _flex_attention(block_mask: int) -> Formula:
    """Its kernel skips the blocks that the mask leaves empty."""

    def formula(call: Call) -> Any:
        _, keys, partial, _, full, *_, block, _ = call.args[block_mask]
        dense, counts = _attention(call), values(partial)
        if not counts:
            return dense
        blocks = sum(counts) + sum(values(full) or ())
        return dense * blocks // (len(counts) * -(-keys // block))

    return formula


def _fused_layer(call: Call) -> int:
    """nn.MultiheadAttention and nn.TransformerEncoderLayer, fused for inference."""
    source = call.args[0]
    width = source.size(-1)
    lengths = [len(each) for each in source.unbind()] if source.is_nested else None
    weights = [
        argument(call, n) for n in ("qkv_weight", "proj_weight", "ffn_weight_1", "ffn_weight_2")
    ]
    tokens = source.numel() // width
    projections = 2 * tokens * sum(t.numel() for t in weights if t is not None)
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
    return 2 * math.prod(min(sizes) and max(sizes) for sizes in zip(*shapes, strict=True))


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
    **_all(_product(0), "mm bmm _scaled_mm linear matmul mv dot"),
    **_all(_product(1), "addmm addmm_ baddbmm baddbmm_ addmv addmv_ _addmm_activation"),
    **_all(_gradients(1, 0, 3), "linear_backward"),
    **_all(_gradients(0, 1, 3), "matmul_backward"),
    **_all(_fused_layer, "_native_multi_head_attention _transformer_encoder_layer_fwd"),
    **_all(_einsum, "einsum"),
    **_all(_product(0), "vdot _int_mm _scaled_mm_v2 mkldnn_linear _mixed_dtypes_linear"),
    **_all(_product(0), "_weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu"),
    **_all(_product(0), "_weight_int4pack_mm_with_scales_and_zeros _dyn_quant_matmul_4bit"),
    **_all(_product(0), "_sparse_semi_structured_linear _cdist_forward _euclidean_dist"),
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
        convolution _convolution convolution_backward cudnn_convolution _slow_conv2d_forward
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
    **dict.fromkeys(op_names.ATTENTION_BACKENDS, _attention),
    **_all(
        _attention,
        """
        _scaled_dot_product_flash_attention_for_cpu
        _scaled_dot_product_flash_attention_for_cpu_backward
        _scaled_dot_product_fused_attention_overrideable
        _scaled_dot_product_fused_attention_overrideable_backward
        _scaled_dot_product_attention_math_for_mps _triton_scaled_dot_attention
        """,
    ),
    **_all(_fused_layer, "_triton_multi_head_attention"),
    **{name: _flex_attention(mask) for name, mask in op_names.FLEX_MASKS.items()},
    **_all(_recurrent(1), "mkldnn_rnn_layer _cudnn_rnn miopen_rnn _lstm_mps"),
    **_all(_recurrent(2), "mkldnn_rnn_layer_backward _cudnn_rnn_backward miopen_rnn_backward"),
    **_all(_recurrent(2), "lstm_mps_backward"),
}

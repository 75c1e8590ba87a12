"""Every overload of every op that has a FLOP formula, called by keyword through the dispatcher.

No kernel runs, so ops of any device can be called. Prints each [label, counted, expected].
"""

import contextlib
import json
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchgate.worker.torch_api.flop_formulas import FORMULAS, flops_of
from torchgate.worker.torch_api.tensors import tensors

with contextlib.suppress(ImportError):
    import torch.nn.attention.varlen


def t(*shape, dtype=None):
    return torch.empty(shape, dtype=dtype)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def given(**values):
    """`a__b` names an argument that some ops call a and others b."""
    return {name: value for names, value in values.items() for name in names.split("__")}


A, B, AB, MM = t(3, 5), t(5, 7), t(3, 7), 2 * 3 * 5 * 7
FLOAT4 = t(3, 5, dtype=torch.float4_e2m1fn_x2)
SPARSE = torch.eye(3, 5).to_sparse()
# 4 channels to 6 in 2 groups, by a 3x3 filter, from 7x7 to 5x5. Transposed, it goes back.
WIDE, FILTER, NARROW, CONV = t(2, 4, 7, 7), t(6, 2, 3, 3), t(2, 6, 5, 5), 2 * 2 * 6 * 25 * 2 * 9
FORWARD = given(input__self=WIDE, weight=FILTER, grad_output=NARROW, output_mask=[True] * 3)
TRANSPOSED = FORWARD | given(input__self=NARROW, grad_output=WIDE, transposed=True)
CONVOLUTIONS = "convolution _convolution convolution_overrideable"
CONVOLUTION_GRADIENTS = "convolution_backward convolution_backward_overrideable"
RNN = given(input=t(5, 2, 4), weight__params=[t(32, 4), t(32, 8), t(32)], weight0=t(32, 4))
LSTM = 2 * 10 * 32 * (4 + 8)
LAYER = given(query__src=t(2, 5, 8), qkv_weight=t(24, 8), proj_weight=t(8, 8), mask=t(8, 8))
SELF_ATTENTION = 2 * 10 * 32 * 8 + 4 * 2 * 25 * 8

# Ops, their arguments, their result and their FLOPs.
# fmt: off
CASES = [
    ("mm matmul _int_mm _scaled_mm _scaled_mm_v2", given(self=A, mat2__other=B), AB, MM),
    ("_scaled_mm _scaled_mm_v2", given(self=FLOAT4, mat2=B), AB, 2 * MM),
    ("addmm addmm_ _addmm_activation _sparse_addmm", given(self=t(7), mat1=A, mat2=B), AB, MM),
    ("bmm baddbmm baddbmm_", given(self__batch1=t(2, 3, 5), mat2__batch2=t(2, 5, 7)), t(2, 3, 7), 2 * MM),
    ("addbmm addbmm_", given(self=AB, batch1=t(2, 3, 5), batch2=t(2, 5, 7)), AB, 2 * MM),
    ("_foreach_mm", given(self=[A, A], mat2=[B, B]), [AB, AB], 2 * MM),
    ("mv addmv addmv_", given(self__mat=A, vec=t(5)), t(3), 2 * 15),
    ("dot vdot", given(self__tensor__other=t(5)), t(), 2 * 5),
    ("addr addr_", given(vec1=t(3), vec2=t(7)), AB, 2 * 21),
    ("einsum", given(equation="ij,jk->ik", tensors=[A, B]), AB, MM),
    ("_cdist_forward _euclidean_dist", given(x1=A, x2=B.T), AB, MM),
    ("""linear mkldnn_linear _mixed_dtypes_linear _sparse_semi_structured_linear _dyn_quant_matmul_4bit
     _weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu
     _weight_int4pack_mm_with_scales_and_zeros""", given(input__self__inp=A), AB, MM),
    ("_cslt_sparse_mm _sparse_semi_structured_mm _sparse_semi_structured_addmm", given(dense_B__mat2=B), AB, MM),
    ("linear_backward mkldnn_linear_backward matmul_backward",
     given(self=A, grad_output__grad=AB, output_mask=[True] * 3, mask=[True] * 2), A, 2 * MM),
    ("mkldnn_linear_backward_input mkldnn_linear_backward_weights", given(grad_output=AB, input=A, weight=B.T), A, MM),
    ("hspmm sspaddmm _sparse_addmm _sparse_sparse_matmul _sparse_mm_reduce_impl",
     given(self__mat1=SPARSE, mat2__other=B), AB, 2 * 3 * 7),
    ("sparse_sampled_addmm", given(self=SPARSE, mat1=AB, mat2=B.T), SPARSE, 2 * 3 * 7),
    ("_sparse_mm_reduce_impl_backward", given(self=SPARSE, weight=B, output_mask=[True] * 2), B, 4 * 3 * 7),
    ("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2", given(self=A, mat2=t(4, 5, 7)), AB, MM),
    ("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2", given(self=t(4, 3, 5), mat2=B), AB, MM),
    ("_scaled_grouped_mm _scaled_grouped_mm_v2", given(self=FLOAT4, mat2=B), t(4, 3, 7), 2 * MM),
    ("_trilinear", given(i1=t(2, 3), i2=t(5, 3, 4), i3=t(2, 4), expand1=[1, 3], expand2=[0], expand3=[1, 2]), t(2, 5), 240),
    ("conv_tbc", given(self=t(5, 2, 3), weight=t(2, 3, 4)), t(4, 2, 4), 384),
    (f"""{CONVOLUTIONS} cudnn_convolution cudnn_convolution_relu cudnn_convolution_add_relu _mps_convolution
     miopen_convolution miopen_convolution_relu miopen_convolution_add_relu miopen_depthwise_convolution
     _conv_depthwise2d conv_depthwise3d _nnpack_spatial_convolution mkldnn_convolution _slow_conv2d_forward
     slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d""", FORWARD | {"benchmark": True}, NARROW, CONV),
    (f"""{CONVOLUTIONS} slow_conv_transpose2d slow_conv_transpose3d cudnn_convolution_transpose
     miopen_convolution_transpose _mps_convolution_transpose""", TRANSPOSED, WIDE, CONV),
    (f"{CONVOLUTION_GRADIENTS} _slow_conv2d_backward mps_convolution_backward", FORWARD, WIDE, 2 * CONV),
    (CONVOLUTION_GRADIENTS, FORWARD | {"output_mask": [False, True, True]}, FILTER, CONV),
    (CONVOLUTION_GRADIENTS, TRANSPOSED, NARROW, 2 * CONV),
    ("mps_convolution_transpose_backward", TRANSPOSED | {"output_mask": [True] * 2}, NARROW, 2 * CONV),
    ("_cudnn_rnn miopen_rnn _lstm_mps mkldnn_rnn_layer", RNN | {"weight1": t(32, 8)}, t(5, 2, 8), LSTM),
    ("_cudnn_rnn_backward miopen_rnn_backward lstm_mps_backward mkldnn_rnn_layer_backward",
     RNN | given(weight1=t(32, 4), weight2=t(32, 8)), t(5, 2, 4), 2 * LSTM),
    ("_native_multi_head_attention _triton_multi_head_attention", LAYER, t(2, 5, 8), SELF_ATTENTION),
    ("_transformer_encoder_layer_fwd", LAYER | given(ffn_weight_1=t(16, 8), ffn_weight_2=t(8, 16)), t(2, 5, 8),
     SELF_ATTENTION + 2 * 2 * 10 * 16 * 8),
]
# fmt: on


def attention(forward, backward, tokens, scores, swap=False, **more):
    """6 heads share the keys of 2. Keys are 16 wide, and values 8."""
    batch, (queries, keys) = tokens[:-2], tokens[-2:]
    q, k, v = t(*batch, queries, 6, 16), t(*batch, keys, 2, 16), t(*batch, keys, 2, 8)
    q, k, v = (each.transpose(1, 2) if swap else each for each in (q, k, v))
    arguments = given(query__q=q, key__k=k, value__v=v, **more)
    product = 2 * 6 * scores
    CASES.append((forward, arguments, q, product * (16 + 8)))
    CASES.append((backward, arguments, q, product * (16 + 8 + 8 + 16 + 16)))


FUSED = "flash_attention efficient_attention cudnn_attention flash_attention_for_cpu fused_attention_overrideable"
SDPA = [f"_scaled_dot_product_{each}" for each in FUSED.split()]
attention(
    " ".join(SDPA) + " _cudnn_attention_forward _triton_scaled_dot_attention _scaled_dot_product_attention_math_for_mps",
    " ".join(f"{each}_backward" for each in (*SDPA, "_cudnn_attention")),
    (3, 5, 7), 3 * 5 * 7, swap=True,
)  # fmt: skip
FLASH = "_flash_attention_forward _flash_attention_forward_no_dropout_inplace _varlen_attn _varlen_attn_out"
FLASH_BACKWARD = "_flash_attention_backward _varlen_attn_backward"
EFFICIENT = "_efficient_attention_forward", "_efficient_attention_backward"
attention(FLASH, FLASH_BACKWARD, (3, 5, 7), 3 * 5 * 7)
attention(*EFFICIENT, (3, 5, 7), 3 * 5 * 7)
for device, scores in ("cpu", 2 * 3 + 3 * 4), ("meta", 5 * 4):
    packed = {
        "cum_seq_q__cu_seq_q__cu_seqlens_q": ints(0, 2, 5).to(device),
        "cum_seq_k__cu_seq_k__cu_seqlens_k": ints(0, 3, 7).to(device),
        "max_k__max_seqlen_k": 4,
    }
    attention(FLASH, FLASH_BACKWARD, (5, 7), scores, **packed)
    attention("_cudnn_attention_forward", "_cudnn_attention_backward", (5, 7), scores, **packed)
    attention(*EFFICIENT, (1, 5, 7), scores, **packed)
# A paged cache of keys has no offsets.
attention(FLASH, "", (5, 7), 2 + 3 * 2, cum_seq_q__cu_seq_q=ints(0, 2, 5), seqused_k=ints(1, 2))


class Counted(Exception):
    pass


class Intercept(TorchDispatchMode):
    def __init__(self, result):
        super().__init__()
        self.result = result

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        call = SimpleNamespace(func=func, name=func._schema.name, args=args, kwargs=kwargs)
        call.inputs, call.result = tensors((*args, *kwargs.values())), self.result
        call.outputs = tensors([self.result])
        raise Counted(flops_of(call))


def filler(parameter):
    kind = str(parameter.real_type)
    if kind.startswith("List"):
        return [] if "Tensor" in kind else [True if "bool" in kind else 1] * (parameter.N or 2)
    unused = t(0, dtype=torch.int32)
    return {"Tensor": unused, "bool": False, "str": "sum", "ScalarType": torch.float32}.get(
        kind, None if kind.startswith("Optional") else 1
    )


def count(op, arguments, result):
    keywords = {
        each.name: arguments.get(each.name, filler(each))
        for each in op._schema.arguments
        if each.name in arguments or not each.has_default_value()
    }
    try:
        # Composite ops arrive whole in inference mode.
        with torch.inference_mode(), Intercept(result):
            op(**keywords)
    except Counted as counted:
        return counted.args[0]


def packet_of(name):
    return getattr(torch.ops.torch_attn if "varlen" in name else torch.ops.aten, name, None)


# flex_attention has no schema. test_blind_spots.py runs it.
listed = {name for case in CASES for name in case[0].split()}
assert listed == {name.partition("::")[2] for name in FORMULAS if "::" in name}
rows = [
    (f"{number} {name}.{overload}", count(getattr(packet, overload), arguments, result), flops)
    for number, (names, arguments, result, flops) in enumerate(CASES)
    for name in names.split()
    if (packet := packet_of(name))
    for overload in packet.overloads()
    # TorchScript adds overloads of its own, which are never dispatched.
    if torch._C._dispatch_has_kernel(getattr(packet, overload).name())
]
print(json.dumps(rows))

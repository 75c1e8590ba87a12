"""The kinds of kernel that `calibrate` corrects, and whose costs have one source each."""

from __future__ import annotations

from torchgate.estimate.gpu.kernels import Attention, Convolution, Counted, Kernel, Matmul, Sweep

KINDS = (
    *("matmul", "convolution", "attention", "elementwise", "reduction", "normalization"),
    *("indexing", "triton", "other"),
)
# Beside their factors: one for the fixed time that every kernel takes.
LATENCY = "latency"
_OF_PATTERN = {
    **dict.fromkeys(("elementwise", "strided", "concatenation"), "elementwise"),
    **dict.fromkeys(("layer_norm", "batch_norm", "group_norm"), "normalization"),
    **dict.fromkeys(("softmax", "softmax_backward"), "normalization"),
    **dict.fromkeys(("reduction", "scan", "pooling"), "reduction"),
    "indexing": "indexing",
    "triton": "triton",
}
_OF_TYPE: dict[type, str] = {Matmul: "matmul", Convolution: "convolution", Attention: "attention"}


def kind_of(kernel: Kernel) -> str:
    if isinstance(kernel, Sweep):
        return _OF_PATTERN[kernel.pattern]
    return kernel.kind if isinstance(kernel, Counted) else _OF_TYPE.get(type(kernel), "other")

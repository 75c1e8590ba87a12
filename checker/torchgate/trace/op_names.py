"""What torchgate knows of single ops, by the names under which they are dispatched."""

from __future__ import annotations

import re
from functools import cache


def _aten(*ops: str) -> tuple[str, ...]:
    return tuple(f"aten::{op}" for op in ops)


DEVICE_OF = "prim::device"
DETACH = "aten::detach"
EINSUM = "aten::einsum"
SCALAR_READ = "aten::_local_scalar_dense"
TO_COPY = "aten::_to_copy"
COPY_IN_PLACE = "aten::copy_"
COPIES = (TO_COPY, COPY_IN_PLACE)
UNMARKED_VIEW = "aten::_unsafe_view"
# torch_xla follows an update in place with this.
XLA_UPDATED = "aten::_propagate_xla_data"
# torch_xla's counters for the ops with which a loader's thread uploads.
XLA_UPLOADING = {
    "xla::_to_copy",
    "xla::_copy_from",
    "xla::empty_symint",
    "xla::empty_strided_symint",
}
# These hand over a tensor that was made from Python's or NumPy's data.
FROM_DATA = _aten("lift_fresh", "lift_fresh_copy")
# Prefixes of bookkeeping that does no work on any device.
FREE = (*_aten("detach", "alias", "lift_fresh"), XLA_UPDATED, "profiler::", "prim::")
XLA_SHARING = _aten("clone", "copy", "copy_", "_to_copy", "_copy_from", "detach_copy", "alias_copy")
EQUAL = "aten::equal"
COMPARING = (EQUAL, "aten::allclose")

# These make a tensor for other ops to fill, so it cannot be made once and kept.
BUFFERS = re.compile(r"::(new_)?(empty|zeros)")
SHAPED_LIKE = re.compile(r"::new_|_like$")

# Syncs.
INDEX = "aten::index"
INDEXING = (INDEX, *_aten("index_put", "index_put_"))
# These kernels read a value on cpu, where that is free, and do without on an accelerator.
READS_ON_CPU_ONLY = re.compile(
    r"::(_fused_|_foreach_|_amp_|_assert_async|fill|_?index_put|multinomial|_?embedding_bag"
    r"|(_scaled)?_grouped_mm|_scaled_mm|_?fake_quantize)"
)

# Bytes moved. Prefixes of the ops that touch no data:
ALLOCATING = ("empty", "new_empty", "resize_", "set_", "record_stream", "wait_tensor")
# These take only a shape from their first argument, or overwrite it.
LIKE = "_like"
IGNORING_FIRST = _aten(
    *("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_"),
    *("_foreach_copy_", "_foreach_zero_", "new_zeros", "new_ones", "new_full"),
)
# These read no more of their first argument than they give back.
PICKING = _aten("embedding", "index", "index_select", "gather", "take")
# These change only as much of their first argument as they are given.
CHANGING_PARTS = _aten(
    *("index_put_", "_index_put_impl_", "index_copy_", "index_add_", "index_fill_"),
    *("scatter_", "scatter_add_", "scatter_reduce_", "put_"),
)

# Attention.
FUSED_ATTENTION = re.compile(
    r"(attention|flash_attn|varlen_attn|_transformer_encoder_layer_fwd)(?!.*(backward|bwd))"
)
EFFICIENT_ATTENTION = "aten::_scaled_dot_product_efficient_attention"
CUDNN_ATTENTION = "aten::_scaled_dot_product_cudnn_attention"
BATCHED_PRODUCTS = _aten("bmm", "baddbmm")
DROPOUTS = _aten("bernoulli_", "native_dropout")
# Only scaled_dot_product_attention's unfused path calls this one.
SAFE_SOFTMAX = "aten::_safe_softmax"
SOFTMAXES = (SAFE_SOFTMAX, *_aten("_softmax", "_masked_softmax"))

# Where the higher-order ops have their block mask among their arguments.
FLEX_MASKS = {"flex_attention": 4, "flex_attention_backward": 9}

# CUDA's kernels, by backend. These take (batch, heads, tokens, width).
_DENSE_ATTENTION = {
    f"aten::_scaled_dot_product_{backend}_attention{direction}": backend
    for backend in ("flash", "efficient", "cudnn")
    for direction in ("", "_backward")
}
# These take (batch, tokens, heads, width), but for cuDNN's, which is like those above. Given the
# offsets of sequences that are laid end to end, all of them take (tokens, heads, width).
PACKABLE_ATTENTION = {
    **{
        f"aten::_{backend}_attention_{direction}": backend
        for backend in ("flash", "efficient", "cudnn")
        for direction in ("forward", "backward")
    },
    "aten::_flash_attention_forward_no_dropout_inplace": "flash",
    **{f"torch_attn::_varlen_attn{form}": "flash" for form in ("", "_out", "_backward")},
}
ATTENTION_BACKENDS = _DENSE_ATTENTION | PACKABLE_ATTENTION
# Those of flash-attn and xformers, which take what torch's packable ones do.
_LIBRARY_ATTENTION = {
    "flash3": r"(flash_attn_3|xformers_flash3)::(_flash_attn_|flash_)?(fwd|bwd|forward|backward)",
    "flash": r"flash_attn::_flash_attn_(varlen_)?(for|back)ward|xformers_flash::flash_[fb]wd",
}

# The kernels of a virtual GPU. A matmul has the position of its left operand.
MATMULS = {
    **dict.fromkeys(_aten("mm", "bmm", "_scaled_mm", "_int_mm"), 0),
    **dict.fromkeys(_aten("addmm", "addmm_", "baddbmm", "baddbmm_", "_addmm_activation"), 1),
}
CONVOLUTIONS = _aten("convolution", "_convolution", "convolution_backward")
CUDNN_RNNS = _aten("_cudnn_rnn", "_cudnn_rnn_backward")
_PATTERNS = {
    "layer_norm": "layer_norm|rms_norm",
    "batch_norm": "batch_norm",
    "group_norm": "group_norm",
    "softmax_backward": "softmax_backward",
    "softmax": "softmax",
    "pooling": "pool|upsample|grid_sampler|im2col|col2im",
    "concatenation": "::(cat|stack|_chunk_cat|split_with_sizes_copy)$",
    "indexing": "index|gather|scatter|embedding|take|roll|flip|nll_loss|_pad[123]d|tri[lu]|nonzero",
    "scan": "cum(sum|prod|max|min)",
    "reduction": "::(sum|nansum|mean|var|std|prod|a?max|a?min|argm..|any|all)($|_)"
    "|sumexp|norm$|count_nonzero|unique|multinomial",
}

# What Inductor is meant to leave to a library. It calls any other op because it cannot fuse it.
LIBRARY_CALLS = re.compile(
    r"c10d|mkl|cudnn|onednn|inductor::|attention|convolution|::(randint|_int_mm|_scaled_mm)$"
    r"|::(add|b|baddb|addb)?mm_?$"
)

# Collectives. An op in the first namespace returns its own operands.
C10D = "c10d::"
COLLECTIVE_NAMESPACES = (C10D, "_c10d_functional", "_dtensor::")
# torch's fake group leaves the results of these unwritten. Each takes its results first.
FAKE_UNWRITTEN = tuple(
    C10D + op
    for op in (
        *("_reduce_scatter_base_", "reduce_scatter_", "reduce_scatter_tensor_coalesced_"),
        *("alltoall_", "alltoall_base_", "allgather_into_tensor_coalesced_", "gather_", "scatter_"),
    )
)
FAKE_RECEIVES = (f"{C10D}recv_", f"{C10D}recv_any_source_")
ALL_REDUCE = f"{C10D}allreduce_"
FAKE_SEND = f"{C10D}send"

# Values on a virtual GPU.
WITH_CPU_KERNELS = ("aten::", "prims::", "torchvision::")
# The modules of the functions that a captured graph calls on sizes and tuples.
PYTHON_ARITHMETIC = ("_operator", "math")
SIZE_QUERIES = "aten::sym_"
OVERWRITING = (
    *IGNORING_FIRST,
    *_aten("exponential_", "geometric_", "cauchy_", "log_normal_"),
)
# GradScaler's check. It leaves its flag alone while all is finite.
# The end of the name of a solver whose last result is its status.
WITH_STATUS = "_ex"
FIND_INFINITIES = "aten::_amp_foreach_non_finite_check_and_unscale_"
MULTINOMIAL = "aten::multinomial"
CHOOSING = (MULTINOMIAL, *_aten("argmax", "argmin", "max", "min", "topk", "sort", "kthvalue"))
NONZERO = _aten("nonzero")
UNIQUE = _aten("_unique", "_unique2", "unique_consecutive")
# Their results' sizes depend on values, though they lack the tag that says so.
SIZED_UNTAGGED = (*UNIQUE, "torchvision::nms")
COUNTING = _aten("sum", "count_nonzero")
EXTREMES = {
    f"aten::{op}": op.removeprefix("a") if "m" in op else op
    for op in ("any", "all", "max", "amax", "min", "amin")
}

# Ops that do much more arithmetic than they have elements. Each needs a formula.
HEAVY = re.compile(
    r"(mm|mv|dot|addr)(_|$)|matmul|conv(?!ert)|attention|attn|(::|_)(tri)?linear($|_)|rnn|lstm|gru"
    r"|_fft_|linalg_(?!vector_norm|cross|check)|[cp]dist|_solve|cholesky|geqrf|ormqr"
)
# These match that, but only rearrange weights or work on one element at a time.
LIGHT = re.compile(r"reorder|flatten_weight|pack(?!.*_mm)|_search|_thnn_fused|upsample|combination")
# In a compiled graph, these only launch a Triton kernel or keep a generator's state.
_WRAPPERS = ("triton_kernel_wrapper", "graphsafe_run")
# Any other op of torch's in these is light. Of a custom op, nothing is known.
_OWN_NAMESPACES = (
    *("aten", "prim", "prims", "profiler", "inductor", "inductor_prims", "xla", "fsdp"),
    *("quantized", "mkldnn", "onednn", "mkl", "streams", "symm_mem"),
)


@cache
def is_torchs_own(name: str) -> bool:
    return name.partition("::")[0] in _OWN_NAMESPACES or name.startswith(COLLECTIVE_NAMESPACES)


@cache
def may_be_heavy(name: str) -> bool:
    """An op without a namespace, such as `cond`, runs others that no dispatch mode sees."""
    if is_torchs_own(name):
        return bool(HEAVY.search(name)) and not LIGHT.search(name)
    return not name.startswith(_WRAPPERS)


@cache
def pattern_of(name: str) -> str:
    """How an op's kernel goes through memory."""
    return next((kind for kind, ops in _PATTERNS.items() if re.search(ops, name)), "elementwise")


@cache
def packable_backend(name: str) -> str:
    """The backend of an attention op that can take sequences laid end to end, or ""."""
    own = (backend for backend, ops in _LIBRARY_ATTENTION.items() if re.fullmatch(ops, name))
    return PACKABLE_ATTENTION.get(name) or next(own, "")


def attention_backend(name: str) -> str:
    return ATTENTION_BACKENDS.get(name) or packable_backend(name)

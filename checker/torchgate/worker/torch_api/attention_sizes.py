"""The sizes of a fused attention op, in each of the layouts that torch's kernels take."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from torchgate.trace.calls import AttentionSizes
from torchgate.trace.op_names import packable_backend
from torchgate.worker.torch_api.op_calls import Call, argument, values


def attention_sizes(call: Call) -> AttentionSizes:
    named = [argument(call, name, name[0]) for name in ("query", "key", "value")]
    query, key, value = call.args[:3] if named[0] is None else named
    is_backward, width, value_width = (
        call.name.endswith(("backward", "bwd")),
        query.size(-1),
        value.size(-1),
    )
    # The backward pass computes the scores again, and then two gradients of each product.
    products = 3 * width + 2 * value_width if is_backward else width + value_width
    if query.is_nested:
        heads = query.size(1)
        pairs = [(q.size(-2), k.size(-2)) for q, k in zip(query, key, strict=True)]
    elif (
        packable_backend(call.name)
        and (offsets := _offsets(call, "q")) is not None
        and offsets.numel()
    ):
        heads, pairs = query.size(-2), _packed_lengths(call, query, key)
    elif packable_backend(call.name) not in ("", "cudnn"):
        heads, pairs = query.size(2), [(query.size(1), key.size(1))] * query.size(0)
    else:
        heads = math.prod(query.shape[1:-2])
        pairs = [(query.size(-2), key.size(-2))] * query.size(0)
    queries, keys = sum(q for q, _ in pairs), sum(k for _, k in pairs)
    return AttentionSizes(heads, queries, keys, sum(q * k for q, k in pairs), products, is_backward)


def _offsets(call: Call, side: str) -> Any:
    return argument(call, f"cum_seq_{side}", f"cu_seq_{side}", f"cu_seqlens_{side}")


def _lengths(offsets: Any) -> list[int]:
    return [end - start for start, end in pairwise(values(offsets) or ())]


def _packed_lengths(call: Call, query: Any, key: Any) -> list[tuple[int, int]]:
    """Where the offsets have no values, each query meets as many keys as the longest sequence."""
    count, tokens = _offsets(call, "q").numel() - 1, query.size(-3)
    queries = _lengths(_offsets(call, "q")) or [(tokens + n) // count for n in range(count)]
    keys = values(argument(call, "seqused_k", "seqlen_k")) or _lengths(_offsets(call, "k"))
    longest = argument(call, "max_k", "max_seqlen_k") or key.size(-3)
    return list(zip(queries, keys or [longest] * count, strict=True))

"""Fused attention: torch's backends, and the ops of flash-attn and xformers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torchgate.analysis.kernels.launched import Family, Launched, precision_of
from torchgate.estimate.gpu.kernels import (
    Attention,
    Kernel,
)
from torchgate.trace import op_names

_CAUSAL = ("is_causal", "causal", "custom_mask_type")
_WINDOW = ("window_size", "window_{}", "window_size_{}")


def _attention(op: Launched) -> Iterator[Kernel]:
    """Sequences of several lengths become equal ones, with as many queries, keys and scores."""
    call = op.call
    if not (sizes := call.attention):
        return
    backend: Any = op_names.attention_backend(call.name)
    queries, keys = (round(sizes.scores / max(n, 1)) for n in (sizes.keys, sizes.queries))
    is_causal = bool(call.argument(*_CAUSAL))
    left, right = (call.argument(*(e.format(side) for e in _WINDOW)) for side in ("left", "right"))
    right = 0 if is_causal else right
    is_windowed = all(isinstance(each, int) and each >= 0 for each in (left, right))
    yield Attention(
        backend,
        round(sizes.heads * sizes.queries / max(queries, 1)),
        queries,
        keys,
        sizes.products // (5 if sizes.is_backward else 2),
        is_causal,
        sizes.is_backward,
        precision_of(call.argument("query", "q")),
        op.traffic,
        left + right + 1 if is_windowed else 0,
    )


FAMILY: Family = {r".*(attention|attn|flash).*": _attention}

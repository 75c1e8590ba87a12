"""Runs an op on the CPU, or another that gives its first results where only CUDA has it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchgate.worker.torch_api.signatures import Signature


def call(op: Signature, arguments: dict[str, Any]) -> tuple[Any, ...]:
    if substitute := _SUBSTITUTES.get(op.name):
        return (substitute(arguments),)
    by_position = [arguments[name] for name in op.parameters if name not in op.by_keyword]
    result = op.func(*by_position, **{name: arguments[name] for name in op.by_keyword})
    return result if isinstance(result, tuple) else (result,)


def _attention(given: dict[str, Any]) -> Any:
    query, key, value = (given[name].float() for name in ("query", "key", "value"))
    mask = given.get("attn_bias")
    return torch.nn.functional.scaled_dot_product_attention(
        *(query, key, value, None if mask is None else mask.float()),
        given["dropout_p"],
        given["is_causal"],
        scale=given["scale"],
        enable_gqa=query.shape[1] != key.shape[1],
    )


def _batch_norm(given: dict[str, Any]) -> Any:
    """It updates the running statistics in place, though its schema does not say so."""
    names = "input", "running_mean", "running_var", "weight", "bias", "training"
    return torch.nn.functional.batch_norm(
        *(given[name] for name in names), given["exponential_average_factor"], given["epsilon"]
    )


def _histogram(given: dict[str, Any]) -> Any:
    """The CPU's takes no whole numbers, which is how experts' tokens are counted."""
    counts = torch.histc(given["self"].double(), given["bins"], given["min"], given["max"])
    return counts if given.get("out") is None else given["out"].copy_(counts)


_SUBSTITUTES: dict[str, Callable[[dict[str, Any]], Any]] = {
    **{
        f"aten::_scaled_dot_product_{kernel}_attention": _attention
        for kernel in ("flash", "efficient", "cudnn")
    },
    "aten::cudnn_batch_norm": _batch_norm,
    "aten::histc": _histogram,
}

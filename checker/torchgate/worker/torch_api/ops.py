"""What the dispatcher says about an op."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.worker.torch_api import names


def example_size(size: Any) -> int:
    """Of a symbolic size, without adding a guard on it."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


def c10d_ops() -> list[str]:
    """Every collective ends in one of these."""
    return [
        name for name in names.ALL_OP_NAMES() if name.startswith(op_names.C10D) and "." not in name
    ]


@cache
def name_of(func: Any) -> str:
    """Without its overload."""
    return str(func.name().partition(".")[0])


def is_op(func: Any) -> bool:
    """Also if it runs others, as flex_attention does."""
    return isinstance(func, names.OPERATOR.value)


def is_view(func: Any) -> bool:
    return bool(getattr(func, "is_view", False))


@cache
def does_work(func: Any, name: str) -> bool:
    """Not so a view, an allocation or bookkeeping."""
    changes_view = torch.Tag.inplace_view in getattr(func, "tags", ())
    allocates = name.partition("::")[2].startswith(op_names.ALLOCATING)
    is_free = name.startswith(op_names.FREE) or name == op_names.UNMARKED_VIEW
    return not (is_free or is_view(func) or changes_view or allocates)


def schema_of(func: Any) -> Any:
    """None for what is no single op, such as flex_attention or torch_xla's einsum."""
    return names.schema_of(func) if isinstance(func, names.OP_OVERLOAD.value) else None


@cache
def is_composite(func: Any, device: str) -> bool:
    """Whether an op has no kernel of its own on the device, and only calls others."""
    keys = names.DISPATCH_KEY.value
    return bool(
        func.namespace == "aten"
        and names.HAS_KERNEL(func.name())
        and func.has_kernel_for_dispatch_key(keys.CompositeImplicitAutograd)
        and not func.has_kernel_for_dispatch_key(keys.CPU)
        and not (device == "cuda" and func.has_kernel_for_dispatch_key(keys.CUDA))
    )

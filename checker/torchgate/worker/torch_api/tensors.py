"""Describes tensors of every kind: plain, fake, sparse, nested and subclasses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import torch

from torchgate.worker.torch_api import names

_DTYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "s", "complex": "c", "bool": "pred"}


@cache
def dtype_name(dtype: Any) -> str:
    """XLA's spelling, so that all targets name a dtype alike."""
    name = str(dtype).removeprefix("torch.").replace("_", "")
    long = next((long for long in _DTYPES if name.startswith(long)), "")
    return _DTYPES.get(long, "") + name.removeprefix(long)


def is_fake(tensor: Any) -> bool:
    return isinstance(tensor, names.FAKE_TENSOR.value)


def is_compilers(tensor: Any) -> bool:
    """Whether it is fake, or of another kind with which torch traces."""
    return type(tensor).__module__.startswith("torch._subclasses")


def is_wrapper_subclass(kind: type) -> bool:
    """Whether a tensor subclass only holds other tensors, as DTensor holds its shard."""
    return hasattr(kind, "__tensor_flatten__")


def storage_of(tensor: Any) -> Any:
    """None for a tensor that has none of its own. Its Python object lasts as long as it does."""
    own = tensor.layout == torch.strided and not is_wrapper_subclass(type(tensor))
    return tensor.untyped_storage() if own and names.HAS_STORAGE(tensor) else None


def spec(tensor: Any) -> str:
    dims = "ragged" if tensor.is_nested else ",".join(map(str, tensor.shape))
    return f"{dtype_name(tensor.dtype)}[{dims}]"


def size(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def tensors(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors(value)
    return found


def in_batch(batch: object) -> Iterator[Any]:
    """The tensors in a batch's containers, and in those of its attributes."""
    waiting = [batch, getattr(batch, "__dict__", None)]
    while waiting:
        if isinstance(each := waiting.pop(), torch.Tensor):
            yield each
        elif isinstance(each, Mapping | list | tuple):
            waiting += each.values() if isinstance(each, Mapping) else each

"""One dispatched op, and how its tensors are described."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from torchgate.worker.lines.frames import Stack

# Bookkeeping that does no work on any device.
_FREE = (
    *("aten::detach", "aten::alias", "aten::lift_fresh", "aten::_propagate_xla_data"),
    *("profiler::", "prim::"),
)
_DTYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "s", "complex": "c", "bool": "pred"}


@dataclass(slots=True)
class Op:
    func: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Any]
    outputs: list[Any]
    result: Any
    stack: Stack
    compiled: bool
    backward: bool
    # Revision 1 saw no op of another thread, none inside a tensor subclass, and no einsum that was
    # imported by name.
    newly_seen: bool

    @property
    def is_free(self) -> bool:
        return self.name.startswith(_FREE)

    @property
    def is_view(self) -> bool:
        return bool(getattr(self.func, "is_view", False)) or self.name == "aten::_unsafe_view"

    @property
    def fresh(self) -> list[Any]:
        """Its outputs, without those that it changed in place."""
        return [out for out in self.outputs if all(out is not own for own in self.inputs)]

    def touches(self, device: str) -> bool:
        return any(tensor.device.type == device for tensor in (*self.outputs, *self.inputs))


@cache
def dtype_name(dtype: Any) -> str:
    """XLA's spelling, so that all targets name a dtype alike."""
    name = str(dtype).removeprefix("torch.").replace("_", "")
    long = next((long for long in _DTYPES if name.startswith(long)), "")
    return _DTYPES.get(long, "") + name.removeprefix(long)


def is_fake(tensor: Any) -> bool:
    return isinstance(tensor, FakeTensor)


def is_wrapper(kind: type) -> bool:
    """Whether a tensor subclass only holds other tensors, as DTensor holds its shard."""
    return hasattr(kind, "__tensor_flatten__")


def storage_of(tensor: Any) -> Any:
    """None for a tensor that has none of its own. Its Python object lasts as long as it does."""
    own = tensor.layout == torch.strided and not is_wrapper(type(tensor))
    return tensor.untyped_storage() if own and torch._C._has_storage(tensor) else None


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

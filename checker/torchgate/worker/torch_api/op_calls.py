"""One call of an op, and how its arguments are read whichever overload it is."""

from __future__ import annotations

from typing import Any, Protocol

from torchgate.worker.torch_api import names, ops
from torchgate.worker.torch_api.tensors import is_fake


class Call(Protocol):
    func: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Any]
    outputs: list[Any]
    result: Any


def argument(call: Call, *wanted: str) -> Any:
    """The first of these that the op was given."""
    schema = ops.schema_of(call.func)
    parameters = [each.name for each in schema.arguments] if schema else []
    given = dict(zip(parameters, call.args, strict=False)) | call.kwargs
    return next((given[name] for name in wanted if name in given), None)


def values(tensor: Any) -> list[Any] | None:
    """Only where reading them makes nothing wait."""
    readable = tensor is not None and tensor.device.type == "cpu" and not is_fake(tensor)
    return names.UNCOUNTED_TOLIST(tensor.flatten()) if readable else None

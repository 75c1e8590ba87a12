"""What an op's schema says: which arguments it reads or writes, and which results are new."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch

from torchgate.trace import op_names
from torchgate.worker.torch_api import names, ops

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Signature:
    func: Any
    name: str
    parameters: tuple[str, ...]
    defaults: dict[str, Any]
    by_keyword: frozenset[str]
    written: tuple[str, ...]
    # The written ones whose old values do not matter.
    unread: frozenset[str]
    # For each result, whether it is one of the written arguments.
    returns_argument: tuple[bool, ...]
    elementwise: bool
    random: bool
    sized_by_values: bool

    @property
    def is_torchs_own(self) -> bool:
        return self.name.startswith(op_names.WITH_CPU_KERNELS)

    @property
    def asks_size(self) -> bool:
        return self.name.startswith(op_names.SIZE_QUERIES)

    def fresh(self, results: Any) -> list[Any]:
        """The new tensors among a tuple of results."""
        pairs = zip(results, self.returns_argument, strict=False)
        return leaves([each for each, is_argument in pairs if not is_argument], torch.Tensor)


@cache
def signature_named(name: str, overload: str) -> Signature:
    namespace, _, op = name.partition("::")
    return signature_of(getattr(getattr(getattr(torch.ops, namespace), op), overload or "default"))


@cache
def signature_of(func: Any) -> Signature:
    schema, name = names.schema_of(func), ops.name_of(func)
    written = [each for each in schema.arguments if _is_written(each)]
    overwrites = name in op_names.OVERWRITING
    return Signature(
        func,
        name,
        tuple(each.name for each in schema.arguments),
        {each.name: each.default_value for each in schema.arguments if each.has_default_value()},
        frozenset(each.name for each in schema.arguments if each.kwarg_only),
        tuple(each.name for each in written),
        frozenset(each.name for each in written if each.is_out or overwrites),
        tuple(map(_is_written, schema.returns)),
        elementwise=torch.Tag.pointwise in func.tags or overwrites,
        random=torch.Tag.nondeterministic_seeded in func.tags,
        sized_by_values=torch.Tag.dynamic_output_shape in func.tags
        or name in op_names.SIZED_UNTAGGED,
    )


def _is_written(argument: Any) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def leaves(tree: Any, kind: type[T]) -> list[T]:
    """What is of this kind, in nested lists, tuples and dictionaries."""
    if isinstance(tree, kind):
        return [tree]
    parts = tree.values() if isinstance(tree, Mapping) else tree
    is_nested = isinstance(tree, list | tuple | Mapping)
    return [leaf for part in parts for leaf in leaves(part, kind)] if is_nested else []


def mapped(tree: Any, kind: type[T], change: Callable[[T], Any]) -> Any:
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, list | tuple):
        return [mapped(each, kind, change) for each in tree]
    if isinstance(tree, dict):
        return {key: mapped(each, kind, change) for key, each in tree.items()}
    return tree

"""A call of an op, with the shapes of its tensors and none of their data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torchgate.model.chips import KernelCost
from torchgate.trace import op_names


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """Within a trace, equal ones are one object."""

    # In XLA's spelling, such as bf16.
    dtype: str
    itemsize: int
    device: str
    # A nested tensor's has only zeros.
    shape: tuple[int, ...]
    # None for a sparse or nested tensor.
    strides: tuple[int, ...] | None
    elements: int
    # The bytes that a kernel reads: without broadcast dimensions, and with a sparse one's indices.
    extent: int
    is_nested: bool = False

    @property
    def size(self) -> int:
        return self.elements * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("f", "bf"))

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("c")

    def __str__(self) -> str:
        return f"{self.dtype}[{'ragged' if self.is_nested else ','.join(map(str, self.shape))}]"


class AttentionSizes(NamedTuple):
    # The query's, which may share the keys' heads.
    heads: int
    # Of all sequences together. A score is one query with one key, whether or not it is masked.
    queries: int
    keys: int
    scores: int
    # Multiplications for each score of each head.
    products: int
    is_backward: bool

    @property
    def flops(self) -> int:
        return 2 * self.heads * self.scores * self.products


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """Within a trace, equal calls are one object, and so are analysed once."""

    # Without its overload.
    name: str
    # Tensors, whole numbers, strings and tuples of those. Any other value is None.
    args: tuple[Any, ...]
    # All of the arguments, by the names in its schema.
    named: Mapping[str, Any]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    # The outputs that are not also inputs, and the arguments that its schema says it writes.
    fresh: tuple[Tensor, ...] = ()
    written: tuple[Tensor, ...] = ()
    is_view: bool = False
    # False for views, allocations and bookkeeping.
    does_work: bool = True
    # None if it has no formula. torch holds the formulas of custom ops, so they are recorded.
    flops: int | None = None
    attention: AttentionSizes | None = None
    allows_tf32: bool = False
    # Whether it takes a narrow float and gives a wider one, which is where an upcast starts.
    widens: bool = False
    # Whether it hands over a tensor that was filled from Python's numbers, one at a time.
    converts: bool = False
    # What its `kernel_cost` gave, or why that failed.
    declared: KernelCost | str | None = None

    @property
    def short_name(self) -> str:
        return self.name.removeprefix("aten::")

    @property
    def is_free(self) -> bool:
        return self.name.startswith(op_names.FREE)

    def argument(self, *names: str) -> Any:
        """The first of these that it was given."""
        return next((self.named[name] for name in names if name in self.named), None)

    def touches(self, device: str) -> bool:
        return any(each.device == device for each in (*self.outputs, *self.inputs))


def tensors(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, tuple):
            found += tensors(value)
    return found

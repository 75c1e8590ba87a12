"""What is known of a kernel that never ran. None of it depends on the chip."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

Precision = Literal["float8", "half", "tf32", "float32", "float64"]
# How a kernel that is no matmul goes through memory.
Pattern = Literal[
    "elementwise",
    "strided",
    "reduction",
    "layer_norm",
    "batch_norm",
    "group_norm",
    "softmax",
    "pooling",
    "concatenation",
    "indexing",
    "sorting",
    "generated",
    "generated_reduction",
    "unmodelled",
]


class Traffic(NamedTuple):
    """Bytes read and written, and those of them that no recent kernel has touched."""

    moved: int
    cold: int = 0


@dataclass(frozen=True)
class Matmul:
    """So many products of rows × inner with inner × columns."""

    batch: int
    rows: int
    inner: int
    columns: int
    precision: Precision
    traffic: Traffic
    # The largest power of two, up to 16, that divides the bytes between each matrix's rows.
    alignment: int = 16


@dataclass(frozen=True)
class Convolution:
    # The positions in the result, over the whole batch, and the elements of one filter's window.
    positions: int
    window: int
    groups: int
    # The channels of one group.
    inputs: int
    outputs: int
    precision: Precision
    traffic: Traffic
    is_channels_last: bool
    # False for torch's own kernels.
    is_cudnn: bool
    # torch has no channels-last format for one dimension.
    can_be_channels_last: bool = True


@dataclass(frozen=True)
class Attention:
    backend: Literal["flash", "efficient", "cudnn"]
    # The heads of the whole batch, and the sizes of each.
    heads: int
    queries: int
    keys: int
    width: int
    is_causal: bool
    is_backward: bool
    precision: Precision
    traffic: Traffic


@dataclass(frozen=True)
class Sweep:
    """Any other op, with all the kernels that it launches."""

    name: str
    pattern: Pattern
    # Of its largest tensor, or in a pooling op of all windows.
    elements: int
    traffic: Traffic
    launches: int = 1
    # Where each row has a block of threads to itself.
    rows: int = 0


Kernel = Matmul | Convolution | Attention | Sweep

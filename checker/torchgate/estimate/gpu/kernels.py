"""What is known of a kernel that never ran. None of it depends on the chip."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

Precision = Literal["float4", "int8", "float8", "half", "bfloat16", "tf32", "float32", "float64"]
# How a kernel that is no matmul goes through memory.
Pattern = Literal[
    "elementwise",
    "strided",
    "reduction",
    "layer_norm",
    "batch_norm",
    "group_norm",
    "softmax",
    "softmax_backward",
    "pooling",
    "concatenation",
    "indexing",
    "scan",
    # One of Inductor's in a profiler's trace, which has no IR.
    "triton",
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
    # Its name in reports, before its precision.
    name: str = "matmul"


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
    backend: Literal["flash", "flash3", "efficient", "cudnn"]
    # The heads of the whole batch, and the sizes of each.
    heads: int
    queries: int
    keys: int
    width: int
    is_causal: bool
    is_backward: bool
    precision: Precision
    traffic: Traffic
    # The most keys that a query meets, or 0.
    window: int = 0


class Grid(NamedTuple):
    """So many equal launches, each of so many blocks with so many threads in all."""

    blocks: int
    threads: int
    times: int = 1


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
    # Given if it must read all of its input, however few its threads are.
    grids: tuple[Grid, ...] = ()


@dataclass(frozen=True)
class Counted:
    """A kernel whose work was counted from its IR, by a formula, or by its user."""

    name: str
    traffic: Traffic
    flops: tuple[tuple[Precision, float], ...] = ()
    # Of single threads: ordinary ones, and special functions such as exp.
    instructions: float = 0
    special: float = 0
    # The bytes that go through the L2 cache, repeats and unused parts of sectors included.
    cached: float = 0
    # How often a block waits for memory in turn, and the most atomics that meet at one address.
    waits: float = 0
    collisions: float = 0
    # Its grid, and the threads of one block. Without blocks it is taken to fill the chip.
    blocks: int = 0
    threads: int = 0
    launches: int = 1
    # The bytes that blocks read a second time, and how many of them one block needs in the cache.
    read_again: float = 0
    held: float = 0
    seconds: float = 0
    kind: str = "other"
    is_declared: bool = False
    # Whether it does more than was counted.
    is_partial: bool = False


@dataclass(frozen=True)
class Unpriced:
    """`least` is what it surely does. The digests say whether it has changed."""

    least: Counted
    code: int
    shapes: int
    # Why it has no price, if more can be said than that it has no formula.
    reason: str = ""
    # False for a call of a library of which not even the size is known.
    is_sized: bool = True


class Buffer(NamedTuple):
    """A pointer that a Triton kernel is given."""

    # The bytes from it to the end of its allocation, or 0 if that is not known.
    size: int
    # Given if a loop's length may depend on them.
    values: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class TritonLaunch:
    """Within a trace, equal launches are one object."""

    # Its TTIR.
    code: str
    grid: tuple[int, int, int]
    threads: int
    # None stands for a float or a descriptor.
    arguments: tuple[int | Buffer | None, ...]


Kernel = Matmul | Convolution | Attention | Sweep | Counted | Unpriced

"""What a family of kernel costs is given: an op, and the kernels that it launched by itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from torchgate.estimate.gpu.kernels import Grid, Kernel, Precision, Sweep, Traffic
from torchgate.trace.calls import Call, Tensor

_BY_SIZE: dict[int, Precision] = {1: "float8", 2: "half", 8: "float64"}
_BY_TYPE: dict[str, Precision] = {"bf16": "bfloat16", "s8": "int8", "u8": "int8"}


class Launched(NamedTuple):
    call: Call
    traffic: Traffic
    launches: int = 1
    # Of those launches whose grid is known.
    grids: tuple[Grid, ...] = ()
    # The names of the libraries that it called, such as cudnn.
    libraries: frozenset[str] = frozenset()
    # Whether it is a custom op that left a matmul to one of torch's.
    calls_matmul: bool = False

    @property
    def elements(self) -> int:
        """Of its largest tensor."""
        return max((each.elements for each in (*self.call.inputs, *self.call.outputs)), default=0)


# By a regular expression for an op's whole name. One that gives no kernel leaves it to the next.
Family = Mapping[str, Callable[[Launched], Iterable[Kernel]]]


def precision_of(tensor: Tensor, allows_tf32: bool = False) -> Precision:
    if "4_e2m1" in tensor.dtype or tensor.dtype.startswith("f4"):
        return "float4"
    size = tensor.itemsize // (1 + tensor.is_complex)
    wide: Precision = "tf32" if allows_tf32 else "float32"
    return _BY_TYPE.get(tensor.dtype) or _BY_SIZE.get(size, wide)


def pass_over(name: str, tensor: Tensor) -> Sweep:
    return Sweep(name, "strided", tensor.elements, Traffic(2 * tensor.size))

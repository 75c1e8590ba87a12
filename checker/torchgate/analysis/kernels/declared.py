"""The costs that users declare, and what stands for a kernel that has no cost."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torchgate.estimate.gpu.kernels import Counted, Kernel, Traffic, Unpriced
from torchgate.model import formulas
from torchgate.model.chips import KernelCost
from torchgate.model.names import matches_glob


def find(
    name: str, in_code: KernelCost | str | None, in_policy: Sequence[KernelCost]
) -> KernelCost | str | None:
    """The policy's last match wins."""
    return next((e for e in reversed(in_policy) if matches_glob(name, e.pattern)), in_code)


def kernel(cost: KernelCost | str, arguments: Mapping[str, Any], otherwise: Unpriced) -> Kernel:
    """A cost that does not fit leaves the kernel unpriced, with the reason."""
    if isinstance(cost, str):
        return replace(otherwise, reason=cost)
    try:
        flops = formulas.value(cost.flops or "0", arguments)
        moved = formulas.value(cost.bytes or "0", arguments)
    except ValueError as error:
        return replace(otherwise, reason=f"The cost for {cost.pattern} fails: {error}.")
    least, precision = otherwise.least, cost.precision or "float32"
    traffic = Traffic(round(moved)) if cost.bytes or not cost.flops else least.traffic
    own: Any = ((precision, flops),)
    return Counted(least.name, traffic, own, seconds=cost.seconds, is_declared=True)


def digest(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())

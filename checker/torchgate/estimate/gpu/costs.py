"""Prices a kernel on a chip, and says what that price rests on."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torchgate.estimate.events import Basis, Cost, Unknown
from torchgate.estimate.gpu import fitted_to_kernels, hardware, kinds, products, sweeps
from torchgate.estimate.gpu.hardware import Hardware
from torchgate.estimate.gpu.kernels import (
    Attention,
    Convolution,
    Counted,
    Kernel,
    Matmul,
    Sweep,
    Unpriced,
)
from torchgate.estimate.gpu.kinds import kind_of
from torchgate.model.chips import Chip


def _unpriced(gpu: Hardware, kernel: Unpriced) -> Cost:
    least = sweeps.counted(gpu, kernel.least)
    unknown = Unknown.of(kernel.code, kernel.shapes, least.seconds, kernel.reason)
    unknown = unknown if kernel.is_sized else unknown._replace(most=math.inf)
    return Cost(least.name, least.seconds, "unmodelled", unknown=unknown)


_PRICES: dict[type, Callable[[Hardware, Any], Cost]] = {
    Matmul: products.matmul,
    Convolution: products.convolution,
    Attention: products.attention,
    Sweep: sweeps.sweep,
    Counted: sweeps.counted,
    Unpriced: _unpriced,
}


def price(gpu: Hardware, kernel: Kernel) -> Cost:
    """Without the policy's corrections."""
    return _PRICES[type(kernel)](gpu, kernel)


class Costs:
    def __init__(self, chip: Chip) -> None:
        self.gpu, self.corrections = Hardware(chip), dict(chip.corrections)
        self.measured = {*fitted_to_kernels.MEASURED.get(chip.name, ()), *self.corrections}
        self.known: dict[Kernel, Cost] = {}

    def of(self, kernel: Kernel) -> Cost:
        """Equal kernels share one cost."""
        return self.known.get(kernel) or self.known.setdefault(kernel, self._corrected(kernel))

    def _corrected(self, kernel: Kernel) -> Cost:
        cost, kind = price(self.gpu, kernel), kind_of(kernel)
        if isinstance(kernel, Counted) and kernel.is_declared:
            return replace(cost, basis="declared")
        is_formula = kind == "other" or (isinstance(kernel, Counted) and kind != "triton")
        basis: Basis = "data_sheet" if is_formula else "fitted"
        basis = "measured" if kind in self.measured and not is_formula else basis
        seconds, least = (self.corrected(each, kind) for each in (cost.seconds, cost.least))
        return replace(cost, seconds=seconds, least=least, basis=basis)

    def corrected(self, seconds: float, kind: str) -> float:
        if not self.corrections:
            return seconds
        fixed = min(seconds, hardware.LATENCY)
        factors = (self.corrections.get(each, 1) for each in (kinds.LATENCY, kind))
        return fixed * next(factors) + (seconds - fixed) * next(factors)

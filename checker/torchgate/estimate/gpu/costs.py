"""The time of each kind of kernel, from a chip's data sheet and a few fitted constants."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from torchgate.estimate.events import Bound, Cause, Cost
from torchgate.estimate.gpu.fitted import FITTED
from torchgate.estimate.gpu.kernels import (
    Attention,
    Convolution,
    Kernel,
    Matmul,
    Precision,
    Sweep,
    Traffic,
)
from torchgate.model.chips import Chip

# The least that a kernel keeps its stream.
LATENCY = 2e-6
# The tiles of a matmul's result, each with its speed beside the largest.
_TILES = ((128, 128, 1.0), (128, 64, 0.9), (64, 64, 0.75), (128, 32, 0.65), (64, 16, 0.4))
# A tile's sum is split over idle cores in pieces of at least this length.
_LEAST_SPLIT = 256
# By compute capability: the share of the rate that code gets which was written for the A100's
# instructions, as flash attention and the kernels for misaligned rows are.
_OLDER_CODE = {9: 1 / 2, 10: 1 / 4}
# Bytes a second between one multiprocessor and the L2 cache: 32 in each cycle, at about 2 GHz.
_CACHE_PORT = 64e9


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


class Costs:
    def __init__(self, chip: Chip, fitted: Mapping[str, float] = FITTED) -> None:
        assert chip.rates
        self.chip, self.rates, self.fitted = chip, chip.rates, fitted
        self.older_code = _OLDER_CODE.get(chip.capability[0], 1.0)
        self.known: dict[Kernel, Cost] = {}

    def of(self, kernel: Kernel) -> Cost:
        """Equal kernels share one cost."""
        return self.known.get(kernel) or self.known.setdefault(kernel, self.price(kernel))

    def price(self, kernel: Kernel) -> Cost:
        if isinstance(kernel, Sweep):
            return self._sweep(kernel)
        if isinstance(kernel, Matmul):
            return self._matmul(kernel)
        if isinstance(kernel, Attention):
            return self._attention(kernel)
        cost = self._convolution(kernel)
        return cost if kernel.can_be_channels_last else replace(cost, cause="", least=0)

    def memory(self, traffic: Traffic) -> float:
        """What was just written or read is still in the cache, if the kernel's data fits there."""
        chip, fitted = self.chip, self.fitted
        room = fitted["cache.usable"] * chip.cache
        hits = (traffic.moved - traffic.cold) / (1 + (traffic.moved / room) ** 2)
        cache = max(fitted["cache.rate"] * _CACHE_PORT * chip.multiprocessors, chip.bandwidth)
        rate = fitted["memory.rate"] * self.rates.sustained_bandwidth * chip.bandwidth
        return (traffic.moved - hits) / rate + hits / cache

    def _both(self, compute: float, memory: float) -> tuple[float, Bound]:
        """Arithmetic and transfers overlap, but not fully."""
        power = 1 + self.fitted["overlap"]
        seconds = (compute**power + memory**power) ** (1 / power)
        return seconds + LATENCY, "compute" if compute > memory else "memory"

    def _rate(self, precision: Precision) -> float:
        rates = self.rates
        tensor = {"float8": rates.float8, "half": rates.bfloat16, "tf32": rates.tf32}
        return rates.sustained_flops * {**tensor, "float32": rates.float32}.get(
            precision, rates.float64
        )

    def _tiled(self, batch: int, rows: int, inner: int, columns: int, ramp: float) -> float:
        """The FLOPs that the whole chip could do while waves of the best tile go over it."""
        cores, best = self.chip.multiprocessors, math.inf
        long, short = max(rows, columns), min(rows, columns)
        for height, width, speed in _TILES:
            tiles = batch * -(-long // height) * -(-short // width)
            pieces = max(min(cores // max(tiles, 1), inner // _LEAST_SPLIT), 1)
            waves = -(-tiles * pieces // cores)
            length = _round_up(-(-inner // pieces), 16) + ramp
            best = min(best, 2 * waves * cores * height * width * length / speed)
        return best

    def _matmul(self, kernel: Matmul) -> Cost:
        fitted, precision = self.fitted, kernel.precision
        sizes = kernel.batch, kernel.rows, kernel.inner, kernel.columns
        flops = self._tiled(*sizes, fitted["matmul.ramp"]) / fitted["matmul.rate"]
        memory = self.memory(kernel.traffic) * fitted["matmul.memory"]
        name, compute = f"matmul_{precision}", flops / self._rate(precision)
        if precision == "float32":
            least, _ = self._both(flops / self._rate("tf32"), memory)
            return Cost(name, *self._both(compute, memory), "float32", least)
        if kernel.alignment == 16 or precision == "float64" or 1 in sizes[1:]:
            return Cost(name, *self._both(compute, memory))
        # Narrower loads take more instructions.
        slower = 1 + fitted["matmul.misaligned"] * math.log2(16 / kernel.alignment)
        misaligned = self._both(compute * slower / self.older_code, memory)
        return Cost(f"{name}_misaligned", *misaligned, "alignment", self._both(compute, memory)[0])

    def _convolution(self, kernel: Convolution) -> Cost:
        if kernel.inputs == 1 and kernel.groups > 1:
            return self._depthwise(kernel)
        fitted, memory = self.fitted, self.memory(kernel.traffic)
        kind = "grouped" if kernel.groups > 1 else "pointwise" if kernel.window == 1 else "dense"
        inner = kernel.window * _round_up(kernel.inputs, 4 if kernel.inputs < 8 else 8)
        sizes = kernel.groups, kernel.positions, inner, kernel.outputs
        flops = self._tiled(*sizes, fitted["convolution.ramp"]) / fitted[f"{kind}.rate"]
        seconds, bound = self._both(
            flops / self._rate(kernel.precision), memory * fitted[f"{kind}.memory"]
        )
        name = f"convolution_{kernel.precision}"
        if kernel.is_channels_last or kernel.precision in ("float32", "float64"):
            return Cost(name, seconds, bound)
        # Tensor cores want the channels last, so cuDNN transposes the operands and the result.
        converting = memory * fitted[f"{kind}.transposing"] + 2 * LATENCY
        bound = "memory" if converting > seconds else bound
        return Cost(f"{name}_channels_first", seconds + converting, bound, "layout", seconds)

    def _depthwise(self, kernel: Convolution) -> Cost:
        def of(way: str) -> tuple[float, Bound]:
            each = (
                fitted[f"depthwise.{way}.tap"] * kernel.window + fitted[f"depthwise.{way}.result"]
            )
            return self._both(results * each / self.rates.float32, memory)

        fitted, results = self.fitted, kernel.positions * kernel.groups * kernel.outputs
        memory = self.memory(kernel.traffic) * fitted["depthwise.memory"]
        if kernel.is_channels_last:
            return Cost("depthwise_convolution", *of("last"))
        seconds, bound = of("first" if kernel.is_cudnn else "own")
        least = min(of("last")[0], seconds)
        cause: Cause = "layout" if least < seconds else ""
        return Cost("depthwise_convolution_channels_first", seconds, bound, cause, least)

    def _attention(self, kernel: Attention) -> Cost:
        """Its blocks of scores are whole, and a causal kernel skips those past the diagonal."""
        fitted, backend = self.fitted, kernel.backend
        kind = "efficient" if backend == "efficient" else "flash"
        queries, keys = _round_up(kernel.queries, 64), _round_up(kernel.keys, 64)
        skipped = kernel.is_causal * max(min(queries, keys) - 64, 0) * min(queries, keys) / 2
        scores = kernel.heads * (queries * keys - skipped)
        flops = scores * _round_up(kernel.width, 32) * (10 if kernel.is_backward else 4)
        rate = self._rate(kernel.precision)
        if backend != "cudnn" and kernel.precision == "half":
            rate = min(rate, self.rates.bfloat16 * self.older_code)
        softmax = scores * (1 + kernel.is_backward) * fitted[f"{kind}.score"] / self.rates.float32
        compute = flops / (rate * fitted[f"{kind}.rate"]) + softmax
        memory = self.memory(kernel.traffic) * fitted["attention.memory"]
        return Cost(f"{backend}_attention", *self._both(compute, memory))

    def _sweep(self, kernel: Sweep) -> Cost:
        """Its threads' own instructions are priced as so many float32 operations."""
        fitted, pattern = self.fitted, kernel.pattern
        memory = self.memory(kernel.traffic) * fitted[f"{pattern}.memory"]
        operations = kernel.elements * fitted[f"{pattern}.element"] + kernel.rows * fitted["row"]
        seconds, _ = self._both(operations / self.rates.float32, memory)
        bound: Bound = "unmodelled" if pattern == "unmodelled" else "memory"
        return Cost(kernel.name, seconds + (kernel.launches - 1) * LATENCY, bound)

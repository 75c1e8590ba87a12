"""The time of matmuls, convolutions and attention."""

from __future__ import annotations

import math
from dataclasses import replace

from torchgate.estimate.events import Bound, Cause, Cost
from torchgate.estimate.gpu.hardware import LATENCY, MEMORY_LATENCY, Hardware
from torchgate.estimate.gpu.kernels import Attention, Convolution, Matmul, Precision

# The tiles of a matmul's result, each with its speed beside the largest.
_TILES = ((128, 128, 1.0), (128, 64, 0.9), (64, 64, 0.75), (128, 32, 0.65), (64, 16, 0.4))
# A tile's sum is split over idle cores in pieces of at least this length.
_LEAST_SPLIT, _LONG_SPLIT, _MOST_PIECES = 256, 2048, 8
# A product with a vector takes a block for so many rows, and a multiprocessor holds so many blocks.
_VECTOR_ROWS, _BLOCKS_AT_ONCE = 32, 16


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _named(kind: str, precision: Precision) -> str:
    return f"{kind}_{'half' if precision == 'bfloat16' else precision}"


def _tiled(gpu: Hardware, batch: int, rows: int, inner: int, columns: int, ramp: float) -> float:
    """The FLOPs that the whole chip could do while waves of the best tile go over it."""
    cores, best = gpu.chip.multiprocessors, math.inf
    long, short = max(rows, columns), min(rows, columns)
    for height, width, speed in _TILES:
        tiles = batch * -(-long // height) * -(-short // width)
        # A very long sum is also split to fill the last wave.
        more = range(2, min(inner // _LONG_SPLIT, _MOST_PIECES) + 1)
        for pieces in (max(min(cores // max(tiles, 1), inner // _LEAST_SPLIT), 1), *more):
            waves = -(-tiles * pieces // cores)
            length = _round_up(-(-inner // pieces), 16) + ramp
            best = min(best, 2 * waves * cores * height * width * length / speed)
    return best


def matmul(gpu: Hardware, kernel: Matmul) -> Cost:
    fitted, precision = gpu.fitted, kernel.precision
    sizes = kernel.batch, kernel.rows, kernel.inner, kernel.columns
    flops = _tiled(gpu, *sizes, fitted["matmul.ramp"]) / fitted["matmul.rate"]
    memory = gpu.memory(kernel.traffic) * fitted["matmul.memory"]
    name, compute = _named(kernel.name, precision), flops / gpu.rate(precision)
    if 1 in (kernel.rows, kernel.columns):
        # Each block waits for its operands, and then for its result to be written.
        blocks = kernel.batch * -(-kernel.rows * kernel.columns // _VECTOR_ROWS)
        waves = blocks / (_BLOCKS_AT_ONCE * gpu.chip.multiprocessors)
        compute = min(compute, 2 * waves * MEMORY_LATENCY + 2 * math.prod(sizes) / gpu.operations)
    if kernel.batch > 1000 and max(sizes[1:]) <= 16:
        return Cost(f"tiny_{name}", *gpu.both(compute, memory))
    if 1 in sizes[1:] or precision == "float64":
        return Cost(name, *gpu.both(compute, memory))
    if precision == "float32":
        least, _ = gpu.both(flops / gpu.rate("tf32"), memory)
        return Cost(name, *gpu.both(compute, memory), "float32" if gpu.rates.tf32 else "", least)
    seconds, bound = gpu.both(compute, memory)
    if kernel.alignment == 16:
        return Cost(name, gpu.limited(seconds, compute), bound)
    # Narrower loads take more instructions.
    halvings = math.log2(16 / kernel.alignment)
    slower = (1 + fitted[f"matmul.misaligned{part}"] * halvings for part in ("", "_bytes"))
    own, bound = gpu.both(compute * next(slower) / gpu.older_code, memory * next(slower))
    times = gpu.limited(own, compute), bound, "alignment", gpu.limited(seconds, compute)
    return Cost(f"{name}_misaligned", *times)  # type: ignore[arg-type]


def convolution(gpu: Hardware, kernel: Convolution) -> Cost:
    is_depthwise = kernel.inputs == 1 and kernel.groups > 1
    cost = _depthwise(gpu, kernel) if is_depthwise else _dense(gpu, kernel)
    return cost if kernel.can_be_channels_last else replace(cost, cause="", least=0)


def _dense(gpu: Hardware, kernel: Convolution) -> Cost:
    fitted, memory = gpu.fitted, gpu.memory(kernel.traffic)
    kind = "grouped" if kernel.groups > 1 else "pointwise" if kernel.window == 1 else "dense"
    inner = kernel.window * _round_up(kernel.inputs, 4 if kernel.inputs < 8 else 8)
    sizes = kernel.groups, kernel.positions, inner, kernel.outputs
    flops = _tiled(gpu, *sizes, fitted["convolution.ramp"]) / fitted[f"{kind}.rate"]
    compute = flops / gpu.rate(kernel.precision)
    compute *= fitted["convolution.few_channels"] if kernel.inputs < 8 and kind == "dense" else 1
    seconds, bound = gpu.both(compute, memory * fitted[f"{kind}.memory"])
    name, seconds = _named("convolution", kernel.precision), gpu.limited(seconds, compute)
    if kernel.is_channels_last or kernel.precision in ("float32", "float64"):
        return Cost(name, seconds, bound)
    # Tensor cores want the channels last, so cuDNN transposes the operands and the result.
    converting = memory * fitted[f"{kind}.transposing"] + 2 * LATENCY
    bound = "memory" if converting > seconds else bound
    return Cost(f"{name}_channels_first", seconds + converting, bound, "layout", seconds)


def _depthwise(gpu: Hardware, kernel: Convolution) -> Cost:
    def of(way: str) -> tuple[float, Bound]:
        each = fitted[f"depthwise.{way}.tap"] * kernel.window + fitted[f"depthwise.{way}.result"]
        return gpu.both(results * each / gpu.operations, memory)

    fitted, results = gpu.fitted, kernel.positions * kernel.groups * kernel.outputs
    memory = gpu.memory(kernel.traffic) * fitted["depthwise.memory"]
    if kernel.is_channels_last:
        return Cost("depthwise_convolution", *of("last"))
    seconds, bound = of("first" if kernel.is_cudnn else "own")
    least = min(of("last")[0], seconds)
    cause: Cause = "layout" if least < seconds else ""
    return Cost("depthwise_convolution_channels_first", seconds, bound, cause, least)


def attention(gpu: Hardware, kernel: Attention) -> Cost:
    """Its blocks of scores are whole, and it skips those that its mask leaves empty."""
    fitted, backend = gpu.fitted, kernel.backend
    is_recent = backend in ("cudnn", "flash3") and gpu.older_code < 1
    kind = "recent" if is_recent else "efficient" if backend == "efficient" else "flash"
    queries, keys = _round_up(kernel.queries, 64), _round_up(kernel.keys, 64)
    skipped = kernel.is_causal * max(min(queries, keys) - 64, 0) * min(queries, keys) / 2
    scores = min(queries * keys - skipped, queries * ((kernel.window or keys) + 64))
    scores = kernel.heads * (scores + queries * fitted["attention.ramp"])
    flops = scores * _round_up(kernel.width, 32) * (10 if kernel.is_backward else 4)
    rate = most = gpu.rate(kernel.precision)
    if kernel.precision in ("half", "bfloat16"):
        own = gpu.rates.half * (1 if is_recent else gpu.older_code) * fitted[f"{kind}.rate"]
        rate = min(rate, own * (fitted[f"{kind}.backward"] if kernel.is_backward else 1))
    else:
        rate *= fitted["attention.other_types"]
    softmax = scores * (1 + kernel.is_backward) * fitted[f"{kind}.score"] / gpu.operations
    memory = gpu.memory(kernel.traffic) * fitted["attention.memory"]
    memory *= fitted["attention.backward.memory"] if kernel.is_backward else 1
    seconds, bound = gpu.both(flops / rate + softmax, memory)
    return Cost(f"{backend}_attention", gpu.limited(seconds, flops / most), bound)

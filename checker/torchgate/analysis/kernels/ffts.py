"""cuFFT's transforms."""

from __future__ import annotations

import math
from collections.abc import Iterator

from torchgate.analysis.kernels.launched import Family, Launched
from torchgate.estimate.gpu.kernels import (
    Counted,
    Kernel,
    Traffic,
)

# A block transforms up to so many points in one pass over memory.
_IN_ONE_PASS = 8192
# cuFFT's manual: a length with a larger prime factor takes Bluestein's algorithm, which is three
# transforms of at least twice the length.
_LARGEST_RADIX = 127


def _is_smooth(length: int) -> bool:
    for factor in range(2, _LARGEST_RADIX + 1):
        while length > 1 and not length % factor:
            length //= factor
    return length <= 1


def _fft(op: Launched) -> Iterator[Kernel]:
    call = op.call
    whole = max((call.inputs[0], call.outputs[0]), key=lambda each: each.elements)
    spectrum = next(each for each in (*call.inputs, *call.outputs) if each.is_complex)
    flops = passes = 0.0
    for length in (whole.shape[axis] for axis in call.argument("dim")):
        padded, times = (length, 1) if _is_smooth(length) else (2 << length.bit_length(), 3)
        growth = times * padded / max(length, 1)
        flops += 5 * spectrum.elements * growth * math.log2(max(padded, 2))
        passes += max(growth * math.ceil(math.log(max(padded, 2), _IN_ONE_PASS)) / times**0.5, 1)
    # Each launch of torch's own scales, copies or mirrors the whole tensor.
    passes += sum(each.times for each in op.grids)
    kind = "float64" if spectrum.itemsize == 16 else "float32"
    moved = Traffic(round(2 * spectrum.size * passes), op.traffic.cold)
    yield Counted("fft", moved, ((kind, 2 * flops),), launches=max(op.launches, round(passes)))  # type: ignore[arg-type]


FAMILY: Family = {r"aten::_fft_(r2c|c2r|c2c)": _fft}

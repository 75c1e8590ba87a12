"""torchvision's kernels for detection."""

from __future__ import annotations

import math
from collections.abc import Iterator

from torchgate.analysis.kernels.launched import Family, Launched
from torchgate.estimate.gpu.kernels import (
    Counted,
    Kernel,
    Traffic,
)

# Instructions for one overlap of two boxes, and for one bilinear sample.
_OVERLAP, _SAMPLE = 20, 30


def _nms(op: Launched) -> Iterator[Kernel]:
    pairs = op.call.inputs[0].shape[0] ** 2 // 2
    moved = Traffic(op.traffic.moved + pairs // 4)
    yield Counted("nms", moved, instructions=pairs * _OVERLAP, launches=op.launches)


def _regions(op: Launched) -> Iterator[Kernel]:
    """Each bin takes a square of samples, which is taken to be 2 by 2 unless it is given."""
    call = op.call
    pooled = call.inputs[0] if "backward" in call.name else call.outputs[0]
    samples = pooled.elements * max(call.argument("sampling_ratio") or 2, 2) ** 2
    name, cached = call.name.partition("::")[2], 4 * samples * pooled.itemsize
    moved = Traffic(min(op.traffic.moved, pooled.size + cached))
    yield Counted(name, moved, instructions=samples * _SAMPLE, cached=cached, launches=op.launches)


def _deformable(op: Launched) -> Iterator[Kernel]:
    """It samples the windows into a matrix. The matmuls are torch's own."""
    source, weight, offsets = (op.call.argument(name) for name in ("input", "weight", "offset"))
    positions = offsets.elements // offsets.shape[1]
    samples = positions * source.shape[1] * math.prod(weight.shape[2:])
    samples *= 3 if "backward" in op.call.name else 1
    moved = Traffic(op.traffic.moved + samples * source.itemsize)
    yield Counted("deform_conv2d", moved, instructions=samples * _SAMPLE, launches=op.launches)


FAMILY: Family = {
    r"torchvision::nms": _nms,
    r"torchvision::_?(ps_)?roi_(align|pool)(_backward)?": _regions,
    r"torchvision::_?deform_conv2d(_backward)?": _deformable,
}

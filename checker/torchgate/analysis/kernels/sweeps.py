"""Any other op of torch's own, by how it goes through memory."""

from __future__ import annotations

import math
from typing import Any

from torchgate.analysis.kernels.launched import Launched
from torchgate.estimate.gpu.kernels import (
    Sweep,
)
from torchgate.trace import op_names
from torchgate.trace.calls import Call

# These read all of their input, however few threads they launch.
_READING_ALL = (
    "reduction",
    "scan",
    "softmax",
    "softmax_backward",
    "layer_norm",
    "group_norm",
    "batch_norm",
)
# A softmax over a longer row takes a block for it.
_MOST_FOR_A_WARP = 1024


def sweep(op: Launched) -> Sweep:
    call, traffic = op.call, op.traffic
    name, elements, rows = call.short_name, op.elements, 0
    pattern: Any = op_names.pattern_of(call.name)
    if pattern == "elementwise":
        pattern = "strided" if _is_strided(call) else pattern
        if "foreach" in name or "fused" in name:
            elements = sum(each.elements for each in call.inputs)
    elif pattern == "layer_norm":
        rows = elements // max(math.prod(call.argument("normalized_shape") or ()), 1)
    elif pattern == "softmax" and (shape := call.inputs[0].shape):
        rows = elements // shape[-1] if shape[-1] > _MOST_FOR_A_WARP else 0
    elif pattern == "pooling" and (window := call.argument("kernel_size")):
        results = min(each.elements for each in (call.inputs[0], call.outputs[0]))
        elements = results * (math.prod(window) if window[1:] else window[0] ** 2)
    elif pattern == "indexing":
        elements = min(elements, traffic.moved // 2)
    grids = op.grids if pattern in _READING_ALL and not op.libraries else ()
    return Sweep(name, pattern, elements, traffic, op.launches, rows, grids)


def _is_strided(call: Call) -> bool:
    """torch has a vectorised kernel only for operands that all lie alike in memory."""
    found = [each for each in (*call.outputs, *call.inputs) if each.device == "cuda"]
    if (
        not (call.outputs and all(each.strides is not None for each in found))
        or "foreach" in call.name
    ):
        return False
    layouts = {
        tuple((n, step) for n, step in zip(each.shape, each.strides or (), strict=True) if n != 1)
        for each in found
    }
    span = sum((n - 1) * step for n, step in next(iter(layouts), ())) + 1
    return len(layouts) > 1 or span != found[0].elements

"""Names the kind of kernel that holds most of a rise in the estimate, and what to do about it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from torchgate.model.fields import Number
from torchgate.model.units import duration

MAX_KERNELS = 4


class Cause(NamedTuple):
    words: str
    advice: str


# By the part of `exposed_time` that it has.
EXPOSED = {
    "float32": Cause(
        "float32 matmuls run at full precision",
        "Float32 matmuls at full precision are several times slower. On a GPU, let the tensor "
        'cores use TF32 with torch.set_float32_matmul_precision("high"), or use autocast. On a '
        "TPU, keep the default matmul precision.",
    ),
    "alignment": Cause(
        "matmuls have misaligned sizes",
        "The fastest matmul kernels need rows of a multiple of 16 bytes. Pad these sizes, such as "
        "a vocabulary's, to a multiple of 8, or better of 64.",
    ),
    "layout": Cause(
        "convolutions are not channels-last",
        "cuDNN transposes tensors whose channels come first. Move the model and its input to "
        "memory_format=torch.channels_last.",
    ),
    "idle": Cause(
        "a kernel has too few threads, and leaves the chip idle",
        "A scan or a reduction gets its threads from the axes that it does not run along. Run it "
        "along the last axis of a contiguous tensor, or give a Triton kernel a larger grid.",
    ),
    "atomics": Cause(
        "many atomics meet at few addresses",
        "Atomics on one address take turns. Sum the values for each index first, as with a matmul "
        "or a reduction.",
    ),
}
# By the names of the kernels. The first match counts.
_KERNELS = {
    r"tiny_matmul.*": Cause(
        "a great many tiny matmuls, as a broadcast makes them",
        "bmm gives each product a block of its own. Fold the broadcast axis into the rows, or "
        "multiply and sum.",
    ),
    r"convolution_fallback": Cause(
        "a convolution that falls back from cuDNN to torch's slow kernel",
        "cuDNN did not take this convolution's type or shape. If the kernel is as large as its "
        "input, use linear. Otherwise try another dtype, or another release of torch and cuDNN.",
    ),
    r"\w+_attention": Cause(
        "attention",
        "Attention costs the square of the sequence. Look for a longer sequence, a lost causal "
        "mask or window, or another backend.",
    ),
    r"(depthwise_)?convolution.*": Cause(
        "convolutions", "Look for larger images, more channels, or a repeated forward pass."
    ),
    r"solver_.*": Cause(
        "a solver of torch.linalg",
        "A solver takes a matrix's columns in turn, and leaves most of the chip idle. Solve less "
        "often, or for all matrices in one batch.",
    ),
    r"fft": Cause("FFTs", "Transform fewer points, and pad a length to small prime factors."),
    r"sort|topk|kthvalue|(nan)?median": Cause(
        "sorting", "A sort takes several passes over its data. Sort fewer or shorter rows."
    ),
    r"sorted_indexing": Cause(
        "indexing that sorts, and adds repeated indices in turn",
        "The gradient of x[indices] does that, and so do deterministic modes. index_select, gather "
        "and embedding have faster gradients.",
    ),
    r"quantized_matmul|dequantize.*": Cause(
        "unpacking quantized weights",
        "Quantized weights pay only for few rows. Use wider weights for more.",
    ),
}


def _rises(before: Mapping[str, Number], after: Mapping[str, Number]) -> dict[str, Number]:
    """Largest first."""
    names = (each for each in after if each.startswith("kernel_time."))
    found = {name.partition(".")[2]: after[name] - before.get(name, 0) for name in names}
    return dict(sorted(found.items(), key=lambda each: -each[1]))


def longer(before: Mapping[str, Number], after: Mapping[str, Number]) -> list[str]:
    """A sentence on the kernels that take longer."""
    rises, least = _rises(before, after), _step_rise(before, after) / 20
    own = [f"{name} +{duration(n)}" for name, n in rises.items() if n > least > 0]
    return [f"Kernels that take longer: {', '.join(own[:MAX_KERNELS])}."] if own else []


def of_rise(before: Mapping[str, Number], after: Mapping[str, Number]) -> Cause | None:
    """Return the cause of at least half of the step's rise, or of the device's, or None."""
    step, device = _step_rise(before, after), _step_rise(before, after, "device_time")
    for name, cause in EXPOSED.items() if step > 0 else ():
        if _step_rise(before, after, f"exposed_time.{name}") > step / 2:
            return cause
    shares = defaultdict[Cause, float](float)
    for name, rise in _rises(before, after).items():
        for cause in [own for names, own in _KERNELS.items() if re.fullmatch(names, name)][:1]:
            shares[cause] += rise
    own = (cause for cause, rise in shares.items() if rise > max(device / 2, step / 4) > 0)
    return max(own, key=shares.__getitem__, default=None)


def _step_rise(
    before: Mapping[str, Number], after: Mapping[str, Number], name: str = "step_time"
) -> Number:
    return after.get(name, 0) - before.get(name, 0) if before.get("step_time") else 0

"""How torch shows that it is on a slow path: by its warnings, and by its debugging switches."""

from __future__ import annotations

import os
import re
import tracemalloc
from collections.abc import Callable

import torch

from torchgate.worker.torch_api import names

# torch has no category for these, so they are known by their words.
PERFORMANCE_WARNING = re.compile(
    r".*\b(slow|performance|(in)?efficien|faster|speed|increas\w+ memory)",
    re.IGNORECASE | re.DOTALL,
)
# What follows the message of a warning from torch's C++.
NATIVE_WARNING = "(Triggered internally"
WARNING_CATEGORIES = (UserWarning, RuntimeWarning)


def _variable(name: str, *values: str) -> Callable[[], bool]:
    return lambda: os.environ.get(name, "").lower() in (values or ("1", "true"))


# These can be on for a part of the step, so their setters are watched too.
SCOPED_SWITCHES: dict[str, Callable[[], bool]] = {
    "anomaly detection": torch.is_anomaly_enabled,
    "deterministic algorithms": torch.are_deterministic_algorithms_enabled,
    "the profiler": names.PROFILER_IS_ON,
}
GLOBAL_SWITCHES: dict[str, Callable[[], bool]] = {
    "cudnn.enabled = False": lambda: not torch.backends.cudnn.enabled,
    "mkldnn.enabled = False": lambda: not torch.backends.mkldnn.enabled,
    "checks of sparse tensors": lambda: torch.sparse.check_sparse_tensor_invariants.is_enabled(),
    "tracemalloc": tracemalloc.is_tracing,
    "TORCH_DISTRIBUTED_DEBUG=DETAIL": _variable("TORCH_DISTRIBUTED_DEBUG", "detail"),
    **{
        f"{name}=1": _variable(name)
        for name in (
            *("CUDA_LAUNCH_BLOCKING", "PYTORCH_NO_CUDA_MEMORY_CACHING"),
            *("PT_XLA_DEBUG", "XLA_IR_DEBUG", "XLA_HLO_DEBUG", "XLA_SYNC_WAIT"),
        )
    },
}

"""torch's factories as they are on import. DeepSpeed replaces them with ones that use the GPU."""

from torch import arange, empty, full, tensor, zeros

__all__ = ["arange", "empty", "full", "tensor", "zeros"]

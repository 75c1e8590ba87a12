"""Whether float32 work may use TF32. The older flags raise once a program has set the newer."""

from __future__ import annotations

import torch

from torchgate.worker.torch_api import names


def matmuls() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def convolutions() -> bool:
    return bool(torch.backends.cudnn.conv.fp32_precision == "tf32")


def recurrent() -> bool:
    """A module of the same name hides `torch.backends.cudnn.rnn` once it is imported."""
    return bool(names.FLOAT32_PRECISION("cuda", "rnn") == "tf32")

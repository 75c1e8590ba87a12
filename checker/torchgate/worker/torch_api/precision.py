"""Whether float32 work may use TF32. The older flags raise once a program has set the newer."""

from __future__ import annotations

import torch


def matmuls() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def convolutions() -> bool:
    return bool(torch.backends.cudnn.conv.fp32_precision == "tf32")


def recurrent() -> bool:
    return bool(torch.backends.cudnn.rnn.fp32_precision == "tf32")

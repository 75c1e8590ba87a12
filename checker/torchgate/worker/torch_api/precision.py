"""Whether float32 work may use TF32. The older flags raise once a program has set the newer."""

from __future__ import annotations

import torch

from torchgate.trace import op_names
from torchgate.worker.torch_api import names


def allows_tf32(op: str) -> bool:
    if op in op_names.CUDNN_RNNS:
        # A module of the same name hides `torch.backends.cudnn.rnn` once it is imported.
        return bool(names.FLOAT32_PRECISION("cuda", "rnn") == "tf32")
    is_convolution = op in op_names.CONVOLUTIONS
    setting = torch.backends.cudnn.conv if is_convolution else torch.backends.cuda.matmul
    return bool(setting.fp32_precision == "tf32")

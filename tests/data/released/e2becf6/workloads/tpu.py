import torch
from settings import BAD

import torchgate


@torchgate.workload(device="xla", virtual="v5e-1")
def matmul(device):
    x = torch.randn(2048, 2048, device=device, dtype=torch.bfloat16)
    return lambda: x @ x @ x if BAD else x @ x

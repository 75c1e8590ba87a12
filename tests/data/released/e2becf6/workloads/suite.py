import torch
from settings import BAD

import torchgate

torchgate.script("train.py cpu 64", name="periodic", timing=False)
torchgate.script("train.py cuda 4096", name="periodic", virtual="a100")


@torchgate.workload(virtual="h100-96", ranks=16)
def own_chip(device):
    model = torch.nn.Linear(4096, 4096, device=device, dtype=torch.bfloat16)
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    x = torch.randn(16384 if BAD else 8192, 4096, device=device, dtype=torch.bfloat16)
    return lambda: ddp(x).sum().backward()

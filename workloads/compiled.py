"""A compiled function whose input is still pending when it is called."""

import torch

from torchgate import workload


@workload(device="xla")
def pending_input(device):
    weight = torch.randn(16, 16).to(device)
    x = torch.randn(8, 16).to(device)
    model = torch.compile(lambda h: torch.tanh(h @ weight), backend="openxla")

    def step():
        return model(x * 3)

    return step

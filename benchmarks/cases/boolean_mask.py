"""A masked mean selects by boolean index, whose size only the device knows."""

import torch


def before(device):
    x = torch.randn(16, 32).to(device)
    mask = (torch.rand(16, 32) > 0.5).to(device)

    def step():
        return (x * mask).sum() / mask.sum()

    return step


def after(device):
    x = torch.randn(16, 32).to(device)
    mask = (torch.rand(16, 32) > 0.5).to(device)

    def step():
        return x[mask].mean()  # culprit

    return step

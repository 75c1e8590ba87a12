"""Harmless: three projections become one and a split."""

import torch


def before(device):
    x = torch.randn(16, 64).to(device)
    wq, wk, wv = (torch.randn(64, 64).to(device) for _ in range(3))

    def step():
        return (x @ wq) * (x @ wk) + x @ wv

    return step


def after(device):
    x = torch.randn(16, 64).to(device)
    w = torch.randn(64, 192).to(device)

    def step():
        q, k, v = (x @ w).chunk(3, dim=1)
        return q * k + v

    return step

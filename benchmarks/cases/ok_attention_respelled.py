"""Harmless: attention through einsum is spelled with matmuls, which takes one more temporary."""

import torch


def before(device):
    q, k, v = (torch.randn(2, 4, 32, 16).to(device) for _ in range(3))

    def step():
        weights = (torch.einsum("bhid,bhjd->bhij", q, k) * 0.25).softmax(-1)
        return torch.einsum("bhij,bhjd->bhid", weights, v)

    return step


def after(device):
    q, k, v = (torch.randn(2, 4, 32, 16).to(device) for _ in range(3))

    def step():
        weights = (q @ k.transpose(-1, -2) / 4).softmax(-1)
        return weights @ v

    return step

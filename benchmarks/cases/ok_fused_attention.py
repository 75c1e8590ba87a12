"""Harmless: hand-written attention becomes scaled_dot_product_attention."""

import torch


def before(device):
    q, k, v = (torch.randn(2, 4, 32, 16).to(device) for _ in range(3))

    def step():
        return torch.softmax(q @ k.mT / 4, dim=-1) @ v

    return step


def after(device):
    q, k, v = (torch.randn(2, 4, 32, 16).to(device) for _ in range(3))

    def step():
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)

    return step

"""Gradient clipping decides in Python whether to scale."""

import torch


def before(device):
    net = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Linear(64, 8)).to(device)
    opt = torch.optim.AdamW(net.parameters(), lr=1e-3)
    x = torch.randn(16, 32).to(device)

    def step():
        opt.zero_grad()
        loss = net(x).square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        opt.step()
        return loss

    return step


def after(device):
    net = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Linear(64, 8)).to(device)
    opt = torch.optim.AdamW(net.parameters(), lr=1e-3)
    x = torch.randn(16, 32).to(device)

    def step():
        opt.zero_grad()
        loss = net(x).square().mean()
        loss.backward()
        norm = torch.stack([p.grad.norm() for p in net.parameters()]).norm()
        if norm > 1e9:  # culprit
            opt.zero_grad()
        opt.step()
        return loss

    return step

"""A device tensor is formatted for a debug message that is never emitted."""
import logging

import torch


def before(device):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4)).to(device)
    opt = torch.optim.SGD(net.parameters(), lr=0.01)
    x = torch.randn(8, 16).to(device)
    y = torch.randn(8, 4).to(device)
    logger = logging.getLogger("case.print_tensor")
    def step():
        opt.zero_grad()
        pred = net(x)
        logger.debug("pred shape %s", pred.shape)
        loss = (pred - y).square().mean()
        loss.backward()
        opt.step()
        return loss
    return step


def after(device):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4)).to(device)
    opt = torch.optim.SGD(net.parameters(), lr=0.01)
    x = torch.randn(8, 16).to(device)
    y = torch.randn(8, 4).to(device)
    logger = logging.getLogger("case.print_tensor")
    def step():
        opt.zero_grad()
        pred = net(x)
        logger.debug(f"pred {pred}")  # culprit
        loss = (pred - y).square().mean()
        loss.backward()
        opt.step()
        return loss
    return step

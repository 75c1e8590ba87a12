"""A frozen backbone loses its no_grad, so its gradients are computed and never used."""

import torch


def before(device):
    net = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Linear(128, 128), torch.nn.Linear(128, 4)).to(device)
    opt = torch.optim.SGD(net[2].parameters(), lr=0.1)
    x = torch.randn(64, 128).to(device)

    def step():
        net.zero_grad()
        with torch.no_grad():
            features = net[:2](x)
        net[2](features).square().mean().backward()
        opt.step()

    return step


def after(device):
    net = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Linear(128, 128), torch.nn.Linear(128, 4)).to(device)
    opt = torch.optim.SGD(net[2].parameters(), lr=0.1)
    x = torch.randn(64, 128).to(device)

    def step():
        net.zero_grad()
        features = net[:2](x)  # culprit
        net[2](features).square().mean().backward()
        opt.step()

    return step

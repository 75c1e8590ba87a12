from concurrent.futures import ThreadPoolExecutor

import torch
from settings import BAD

from torchgate import workload


@workload(device="cpu", timing=False)
@workload(device="xla", timing=False)
def train(device):
    model = torch.nn.Linear(32, 8).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x = torch.randn(16, 32).to(device)

    def step():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item() if BAD else loss

    return step


@workload(device="cpu", timing=False)
@workload(device="xla", timing=False)
def matmul(device):
    x = torch.randn(64, 64).to(device)
    return lambda: x @ x @ x if BAD else x @ x


@workload(device="cpu", timing=False)
@workload(device="xla", timing=False)
def compiled(device):
    x = torch.randn(8, 8).to(device)
    backend = "openxla" if device.type == "xla" else "eager"
    model = torch.compile(lambda h: (h @ h).tanh(), backend=backend, disable=BAD)
    return lambda: model(x)


@workload(device="xla", timing=False)
def fallback(device):
    x = torch.randn(64).to(device)
    return lambda: (x.median(), torch.unique(x) if BAD else None)


@workload(timing=False)
def copied_then_read():
    x = torch.ones(4)

    def step():
        x.sum().cpu()
        x.max().item()
        return x.tolist() if BAD else None

    return step


@workload(timing=False)
def threaded():
    x, pool = torch.randn(64, 64), ThreadPoolExecutor(1)

    def step():
        product = pool.submit(torch.mm, x, x).result()
        return product.sum().item() if BAD else product.sum()

    return step

import torch
from settings import BAD

import torchgate
from torchgate import workload

torchgate.script("train.py cpu", name="script", timing=False)
torchgate.script("train.py xla", name="script", device="xla", timing=False)
torchgate.script("compiled_step.py", device="xla", timing=False)
torchgate.script("launched.py", device="xla", timing=False, env={"CPU_NUM_DEVICES": 4})


def reading(step):
    return (lambda: step().sum().item()) if BAD else step


@workload(ranks=4, timing=False)
def ddp():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
    optimizer, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(8, 32)

    def step():
        optimizer.zero_grad()
        loss = model(x).sum()
        loss.backward()
        optimizer.step()
        return loss

    return reading(step)


@workload(ranks=8, shapes_only=True, steps=2)
def sharded():
    from torch.distributed.fsdp import fully_shard

    model, x = fully_shard(torch.nn.Linear(1024, 1024)), torch.randn(8, 1024)

    def step():
        loss = model(x).sum()
        loss.backward()
        return loss

    return reading(step)


@workload(timing=False)
def inductor():
    x, model = torch.randn(64, 64), torch.compile(lambda h: (h @ h).tanh() + 1)
    return reading(lambda: model(x))


@workload(device="xla", timing=False)
def fallback(device):
    x = torch.randn(64).to(device)
    return lambda: (x.median(), torch.unique(x) if BAD else None)


@workload(timing=False)
def int_mm():
    x, y = torch.ones(64, 64, dtype=torch.int8), torch.randn(8, 8)
    return reading(lambda: torch._int_mm(x, x).sum() + (y @ y))


@workload(timing=False)
def plateau():
    model, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
    labels = torch.arange(4)

    def step():
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        scheduler.step(loss.detach())
        return loss + torch.nn.functional.one_hot(labels)

    return reading(step)


@workload(timing=False)
def loaded():
    data = torch.utils.data.TensorDataset(torch.randn(4096, 8))
    batches, weight = iter(torch.utils.data.DataLoader(data, 2)), torch.randn(8, 8)

    def step():
        (batch,) = next(batches)
        scale = batch.abs().max().item()
        return batch.to("cpu") @ weight / scale

    return reading(step)


@workload(timing=False)
def hooked():
    model, x = torch.nn.Linear(8, 8), torch.randn(4, 8)

    def step():
        model.register_forward_hook(lambda *_: None)
        return model(x) + torch.tensor([row.numpy() for row in x])

    return reading(step)

"""Training steps: a small classifier, a small transformer, and one at full size for a GPU."""

import torch
from torch import nn

from torchgate import workload


def trainer(model, optimizer, inputs, labels):
    def step():
        optimizer.zero_grad()
        logits = model(inputs)
        loss = nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss

    return step


@workload(device="xla")
def train_step(device):
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    inputs, labels = torch.randn(32, 64), torch.randint(10, (32,))
    return trainer(model, optimizer, inputs.to(device), labels.to(device))


@workload(device="cpu", name="transformer_eager")
@workload(device="xla")
def transformer(device):
    layers = [nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(100, 32), *layers, nn.Linear(32, 100)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    tokens = torch.randint(100, (4, 17))
    return trainer(model, optimizer, tokens[:, :-1].to(device), tokens[:, 1:].to(device))


@workload(virtual="h100")
def transformer_gpu(device):
    """300 million weights, which take no memory here."""
    with device:
        layers = [nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in range(16)]
        model = nn.Sequential(nn.Embedding(50304, 1024), *layers, nn.Linear(1024, 50304))
        tokens = torch.randint(50304, (16, 1025))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    return trainer(
        torch.autocast("cuda", torch.bfloat16)(model), optimizer, tokens[:, :-1], tokens[:, 1:]
    )

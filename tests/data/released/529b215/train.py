import sys

import torch
from settings import BAD

device = sys.argv[1]
model = torch.nn.Linear(32, 8).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.randn(16, 32).to(device)
for _ in range(1000):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    if BAD:
        print(loss.item())
    if device == "xla":
        import torch_xla

        torch_xla.sync()

import sys

import torch
from settings import BAD

device, width = sys.argv[1], int(sys.argv[2])
model = torch.nn.Linear(width, width, device=device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.randn(width, width, device=device)
for step in range(1000):
    optimizer.zero_grad()
    loss = model(model(x) if BAD else x).square().mean()
    loss.backward()
    optimizer.step()
    if step % 50 == 49:
        with torch.no_grad():
            print(sum(model(x).mean() for _ in range(4)).item())

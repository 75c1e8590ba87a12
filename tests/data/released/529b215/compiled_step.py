import torch
import torch_xla
from settings import BAD

model = torch.nn.Linear(32, 8).to("xla")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.randn(16, 32).to("xla")


@torch_xla.compile
def step():
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss


for _ in range(1000):
    loss = step()
    if BAD:
        print(loss.item())

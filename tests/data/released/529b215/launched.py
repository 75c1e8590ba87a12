import torch
import torch_xla
import torch_xla.core.xla_model as xm
from settings import BAD


def main(index):
    model = torch.nn.Linear(32, 8).to("xla")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x = torch.randn(16, 32).to("xla")
    for _ in range(1000):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        xm.optimizer_step(optimizer)
        if BAD:
            print(loss.item())
        torch_xla.sync()


if __name__ == "__main__":
    torch_xla.launch(main)

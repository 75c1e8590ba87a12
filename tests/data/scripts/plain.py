import argparse
import os
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--device", default="cpu")
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--log-every", type=int, default=1000)
parser.add_argument("--no-sync", action="store_true")
args = parser.parse_args()
if args.device == "xla":
    import torch_xla


def train_step(model, x, y):
    loss = torch.nn.functional.cross_entropy(model(x.to(args.device)), y.to(args.device))
    loss.backward()
    return loss.detach()


def main():
    layers = [torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4)]
    model = torch.nn.Sequential(*layers).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    data = torch.utils.data.TensorDataset(torch.randn(48, 16), torch.randint(4, (48,)))
    loader = torch.utils.data.DataLoader(data, 8, shuffle=True, num_workers=args.workers)
    os.makedirs("out", exist_ok=True)
    step = torch.load("out/last.pt")["step"] if os.path.exists("out/last.pt") else 0
    reported = time.time()
    while step < args.steps:
        for number, (x, y) in enumerate(loader, 1):
            loss = train_step(model, x, y)
            if number % args.accumulate:
                continue
            optimizer.step()
            optimizer.zero_grad()
            if args.device == "xla" and not args.no_sync:
                torch_xla.sync()
            step += 1
            if step % args.log_every == 0:
                print(step, loss.item())
            if time.time() - reported > 0.02:
                reported = time.time()
                print("still at", float(loss))
            if step % 3 == 0:
                torch.save({"step": step}, "out/last.pt")
            if step == args.steps:
                break


if __name__ == "__main__":
    main()
